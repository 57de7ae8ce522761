//! Where files are kept: a folder, or a bucket of an object store.
//!
//! To add a kind of store, implement [`Store`] and [`Browse`], or the smaller `rest::Service`, and
//! list it in [`schemes`].

#[cfg(feature = "azure")]
pub(crate) mod azure;
mod browse;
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

pub use self::browse::StoredFile;
pub(crate) use self::browse::{Browse, Download};
pub use self::destination::Destination;
pub use self::encryption::Encryption;
pub use self::interface::Comparison;
pub(crate) use self::interface::{Expect, LARGEST_SMALL_FILE, SmallFile, Store};
