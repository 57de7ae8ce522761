//! `kbake addons`.
