//! Knows that an output folder still holds the image of a lock, without reading its gigabytes.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use kbake_common::digest::Digest;

use crate::fetch::{Cache, key};
use crate::lock::Lock;

/// A file's inode, length and time of change. No program can write to a file and keep that time.
type Stamp = (u64, u64, i64, i64);

pub(crate) struct Receipt<'a> {
    cache: &'a Cache,
    key: Digest,
    files: Vec<PathBuf>,
}

impl<'a> Receipt<'a> {
    pub(crate) fn new(
        cache: &'a Cache,
        lock: &Lock,
        folder: &Path,
        files: &[&str],
    ) -> Result<Self> {
        // Two builds of kbake can have one version.
        let program = fs_err::metadata("/proc/self/exe")?;
        let program = (program.len(), program.mtime(), program.mtime_nsec());
        let place = fs_err::metadata(folder)?;
        let key = key("receipt", &(lock.digest(), program, place.dev(), place.ino(), files));
        Ok(Self { cache, key, files: files.iter().map(|name| folder.join(name)).collect() })
    }

    /// Whether every file is as [`Receipt::write`] found it.
    pub(crate) fn holds(&self) -> bool {
        self.stamps().is_ok_and(|stamps| self.cache.recall(self.key) == Some(stamps))
    }

    pub(crate) fn write(&self) -> Result<()> {
        self.cache.note(self.key, &self.stamps()?)
    }

    fn stamps(&self) -> Result<Vec<Stamp>> {
        let stamp = |path| {
            let file = fs_err::metadata(path)?;
            Ok((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
        };
        self.files.iter().map(stamp).collect()
    }
}
