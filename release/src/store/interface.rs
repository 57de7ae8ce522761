//! The little that an upload needs from a store.

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;

use super::content::Content;
use crate::net::Meter;

/// The most that is read of a checksum file, a marker, a receipt or a lock.
pub(crate) const LARGEST_SMALL_FILE: u64 = 32 << 20;

/// Keys are paths under the destination. Each call retries by itself.
#[async_trait]
pub(crate) trait Store: Send + Sync {
    /// Comes first, and fails if the store cannot be used for `keys`.
    async fn survey(&mut self, keys: &[String], dry_run: bool) -> Result<()>;

    /// Compares what is under `key` with `content`, by digest.
    async fn compare(&self, key: &str, content: &Content) -> Result<Comparison>;

    /// Reads a checksum file or a marker.
    async fn read(&self, key: &str) -> Result<Option<SmallFile>>;

    /// Stores `content` whole or not at all, going on from what a killed run left.
    ///
    /// `true` means that it is there and checked. After `false` the caller must look: the key was
    /// not as expected, or the store could not say.
    async fn write(
        &self,
        key: &str,
        content: &Content,
        expect: Expect,
        meter: &Meter,
    ) -> Result<bool>;
}

/// How what is under a key compares with some content.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Comparison {
    Absent,
    Same,
    Different,
}

/// A small file that was read.
pub(crate) struct SmallFile {
    pub(crate) bytes: Bytes,
    /// Changes whenever the file does.
    pub(crate) revision: String,
}

/// What a write may replace.
#[derive(Clone, PartialEq)]
pub(crate) enum Expect {
    Nothing,
    Revision(String),
    Any,
}
