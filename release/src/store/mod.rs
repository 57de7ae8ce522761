//! Where files are kept: a folder, or a bucket of an object store.
//!
//! A further kind implements [`Store`], and gets a line in [`schemes`].

pub(crate) mod content;
pub(crate) mod destination;
mod folder;
mod interface;
#[cfg(feature = "aws")]
mod s3;
mod schemes;

pub use self::destination::Destination;
pub(crate) use self::interface::{Comparison, Expect, LARGEST_SMALL_FILE, SmallFile, Store};
