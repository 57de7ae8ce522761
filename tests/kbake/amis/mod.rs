//! `kbake ami`.
