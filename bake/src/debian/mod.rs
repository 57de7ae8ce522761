//! Debian archives: from a signed `Release` to the packages to install, in order.

pub(crate) mod deb;
mod fields;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzzing;
mod index;
pub(crate) mod keyring;
pub(crate) mod mirrors;
mod order;
mod package;
#[cfg(test)]
mod properties;
mod relation;
mod release;
mod repository;
mod solve;
mod suite;
mod version;

pub(crate) use self::index::Index;
pub(crate) use self::keyring::Objection;
pub(crate) use self::order::Selection;
pub(crate) use self::package::{OtherHash, Package, Pinned, Wanted};
pub(crate) use self::release::parse_sha512;
pub(crate) use self::repository::{FetchedKey, Key, Repository};
pub(crate) use self::suite::Suite;
pub(crate) use self::version::Version;
