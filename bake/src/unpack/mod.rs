//! Reads compressed streams, tarballs and `.deb` files.

pub(crate) mod compression;
pub(crate) mod deb;
pub(crate) mod tarball;
