//! `kbake upload` and `kbake mirror`.
