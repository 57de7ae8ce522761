//! `kbake init` and `kbake release`.
