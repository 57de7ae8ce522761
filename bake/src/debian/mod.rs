//! Debian archives: from a signed `Release` to the packages to install, in order.

pub(crate) mod deb;
mod index;
pub(crate) mod keyring;
pub(crate) mod mirrors;
mod order;
mod package;
#[cfg(test)]
mod properties;
mod relation;
mod release;
pub(crate) mod repository;
mod solve;
mod version;

pub(crate) use self::index::Index;
pub(crate) use self::order::Selection;
pub(crate) use self::package::{Package, Pinned, Wanted};
pub(crate) use self::version::Version;
