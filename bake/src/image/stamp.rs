//! Tells whether an output folder still holds the image of a lock, without reading the disk.
//!
//! After a bake, the metadata of its files is recorded in the cache. That record is the stamp.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use kbake_common::digest::Digest;

use crate::cache::{Cache, key};
use crate::formats::Format;
use crate::lock::Lock;

/// A file's inode, length and change time. Unlike the modification time, that cannot be set back.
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
        // The executable is part of the key, because two development builds can share a version
        // number.
        let program = fs_err::metadata("/proc/self/exe")?;
        let program = (program.len(), program.mtime(), program.mtime_nsec());
        let place = fs_err::metadata(folder)?;
        let formats = Vec::from_iter(formats.iter().map(Format::into_str));
        let key = key("stamp", &(lock.digest(), program, place.dev(), place.ino(), formats));
        Ok(Self { cache, key, files: files.iter().map(|name| folder.join(name)).collect() })
    }

    /// Whether no file has changed since [`Stamp::write`] was called for the same lock and folder.
    pub(crate) fn is_current(&self) -> bool {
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
