//! The cache of downloads and of finished work, by the digest of their content or their inputs.

mod blobs;
mod leases;
mod prune;

pub(crate) use self::blobs::{Blob, Cache, Draft, fingerprint, key};
pub use self::prune::{Inventory, Pruning, Tally, prune_cache};
