//! The little that an upload needs from a store. A further kind implements [`Store`].

mod folder;
#[cfg(feature = "aws")]
mod s3;

use anyhow::Result;
use bytes::Bytes;

pub(super) use self::folder::Folder;
#[cfg(feature = "aws")]
pub(super) use self::s3::S3;
use super::content::Content;
use crate::net::Meter;

/// The most that is read of a checksum file or a marker.
pub(super) const LONGEST_NOTE: u64 = 1 << 20;

/// Keys are paths under the destination. Each call retries by itself.
pub(super) trait Store {
    /// Comes first, and fails if the store cannot be used for `keys`.
    async fn survey(&mut self, keys: &[String], dry_run: bool) -> Result<()>;

    /// Compares what is under `key` with `content`, by digest.
    async fn compare(&self, key: &str, content: &Content) -> Result<Standing>;

    /// Reads a checksum file or a marker.
    async fn read(&self, key: &str) -> Result<Option<Note>>;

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

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Standing {
    Absent,
    Same,
    Different,
}

/// A small file that was read.
pub(super) struct Note {
    pub(super) bytes: Bytes,
    /// Changes whenever the file does.
    pub(super) revision: String,
}

/// What a write may replace.
#[derive(Clone, PartialEq)]
pub(super) enum Expect {
    Nothing,
    Revision(String),
    Any,
}
