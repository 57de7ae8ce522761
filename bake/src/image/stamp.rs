//! Knows that an output folder still holds the image of a lock, without reading its gigabytes.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use kbake_common::digest::Digest;

use crate::cache::{Cache, key};
use crate::formats::Format;
use crate::lock::Lock;

/// A file's inode, length and time of change. No program can write to a file and keep that time.
type FileState = (u64, u64, i64, i64);

pub(crate) struct Stamp<'a> {
    cache: &'a Cache,
    key: Digest,
    files: Vec<PathBuf>,
}

impl<'a> Stamp<'a> {
    pub(crate) fn new(
        cache: &'a Cache,
        lock: &Lock,
        formats: &[Format],
        folder: &Path,
        files: &[&str],
    ) -> Result<Self> {
        // Two builds of kbake can have one version.
        let program = fs_err::metadata("/proc/self/exe")?;
        let program = (program.len(), program.mtime(), program.mtime_nsec());
        let place = fs_err::metadata(folder)?;
        let key = key("stamp", &(lock.digest(), program, place.dev(), place.ino(), formats));
        Ok(Self { cache, key, files: files.iter().map(|name| folder.join(name)).collect() })
    }

    /// Whether every file is as [`Stamp::write`] found it.
    pub(crate) fn holds(&self) -> bool {
        self.states().is_ok_and(|states| self.cache.recall(self.key) == Some(states))
    }

    pub(crate) fn write(&self) -> Result<()> {
        self.cache.note(self.key, &self.states()?)
    }

    fn states(&self) -> Result<Vec<FileState>> {
        let state = |path| {
            let file = fs_err::metadata(path)?;
            Ok((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
        };
        self.files.iter().map(state).collect()
    }
}
