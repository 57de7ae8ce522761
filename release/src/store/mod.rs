//! Where files are kept: a folder, or a bucket of an object store.
//!
//! To add a kind of store, implement [`Store`] or the smaller `rest::Service`, and list it in [`schemes`].

#[cfg(feature = "azure")]
pub(crate) mod azure;
pub(crate) mod content;
#[cfg(feature = "any-cloud")]
mod content_type;
pub(crate) mod destination;
mod encryption;
mod folder;
#[cfg(feature = "gce")]
pub(crate) mod gcs;
mod interface;
#[cfg(feature = "any-cloud")]
mod object;
#[cfg(feature = "rest-cloud")]
mod rest;
#[cfg(feature = "aws")]
mod s3;
mod schemes;
#[cfg(feature = "openstack")]
mod swift;

pub use self::destination::Destination;
pub use self::encryption::Encryption;
pub(crate) use self::interface::{Comparison, Expect, LARGEST_SMALL_FILE, SmallFile, Store};
