//! The interface that every kind of store implements.

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;

use super::browse::Browse;
use super::content::Content;
use crate::net::Meter;

/// The size limit for a file that is read into memory: a checksum, a marker, a receipt or a lock.
pub(crate) const LARGEST_SMALL_FILE: u64 = 32 << 20;

/// Keys are paths under the destination. Each call retries by itself.
#[async_trait]
pub(crate) trait Store: Browse {
    /// Checks that the store can be used for `keys`. It must be called before the other methods.
    async fn survey(&mut self, keys: &[String], dry_run: bool) -> Result<()>;

    /// Compares what is under `key` with `content`, by digest.
    async fn compare(&self, key: &str, content: &Content) -> Result<Comparison>;

    /// Reads a checksum file or a marker.
    async fn read(&self, key: &str) -> Result<Option<SmallFile>>;

    /// Stores `content` whole or not at all, and resumes what a killed run began.
    ///
    /// `true` means that it is there and checked. After `false` the caller must compare: the key
    /// was not as expected, or the store did not confirm the content.
    async fn write(
        &self,
        key: &str,
        content: &Content,
        expect: Expect,
        meter: &Meter,
    ) -> Result<bool>;

    /// Makes `key`, if it exists, no more readable than a file with `mode`. A bucket has no modes.
    fn restrict(&self, _key: &str, _mode: u32) -> Result<()> {
        Ok(())
    }
}

/// How what is under a key compares with some content.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Comparison {
    /// Nothing is there.
    Absent,
    /// It has the same digest.
    Same,
    /// It has other content.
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
