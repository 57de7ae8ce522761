//! File operations that the standard library lacks: reading extended attributes, finding runs of
//! zeros, and getting a path to an unnamed file.

use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::Result;
use kbake_common::sparse;

pub(crate) const LONG_PATH_HINT: &str = "Linux limits a path to 4,096 bytes, which includes the \
    folder that kbake reads it from; shorten it, or nest its folders less deeply";

/// Linux's limit for a list of attribute names, and for a value.
const XATTR_LIMIT: usize = 1 << 16;
static ZEROS: [u8; 1 << 16] = [0; _];

/// Reads extended attributes, and reuses its buffers from one file to the next.
pub(crate) struct XattrReader {
    names: Vec<u8>,
    value: Vec<u8>,
}

impl XattrReader {
    pub(crate) fn new() -> Self {
        Self { names: vec![0; XATTR_LIMIT], value: vec![0; XATTR_LIMIT] }
    }

    /// The attributes of `path` and their values, sorted by name. A symlink is not followed.
    pub(crate) fn read(&mut self, path: &Path) -> Result<Vec<(String, Vec<u8>)>> {
        let length = rustix::fs::llistxattr(path, &mut self.names[..])?;
        let mut names =
            Vec::from_iter(str::from_utf8(&self.names[..length])?.split_terminator('\0'));
        // Skip the SELinux label: it comes from the host, and does not belong in the image.
        names.retain(|&name| name != "security.selinux");
        names.sort_unstable();
        let read = |name: &str| {
            let length = rustix::fs::lgetxattr(path, name, &mut self.value[..])?;
            Ok((name.to_owned(), self.value[..length].to_vec()))
        };
        names.into_iter().map(read).collect()
    }
}

/// A path at which another process of this user can open `file`, for as long as it stays open here.
pub(crate) fn path_of_open(file: &File) -> PathBuf {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into()
}

/// Whether a regular file has fewer blocks than its length needs.
pub(crate) fn has_holes(file: &Metadata) -> bool {
    file.blocks() * 512 < file.len()
}

pub(crate) fn is_zero(bytes: &[u8]) -> bool {
    bytes.chunks(ZEROS.len()).all(|part| *part == ZEROS[..part.len()])
}

/// Fills an empty file, and leaves a hole for each write of nothing but zeros. A sparse file then
/// takes no more memory in a tree than it took on the disk.
pub(crate) struct SparseWriter<'a> {
    file: &'a File,
    length: u64,
}

impl<'a> SparseWriter<'a> {
    pub(crate) fn new(file: &'a File) -> Self {
        Self { file, length: 0 }
    }
}

impl Write for SparseWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let end = self.length + bytes.len() as u64;
        if is_zero(bytes) {
            self.file.set_len(end)?;
        } else {
            self.file.write_all_at(bytes, self.length)?;
        }
        self.length = end;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Whether any of the bytes in `range` is not zero.
pub(crate) fn has_data(file: &File, range: &Range<u64>) -> io::Result<bool> {
    // Check the first sector on its own: data almost always shows there, which saves reading the
    // rest.
    for end in [range.end.min(range.start + 512), range.end] {
        let mut bytes = vec![0; (end - range.start) as usize];
        sparse::read_at(file, &mut bytes, range.start)?;
        if !is_zero(&bytes) {
            return Ok(true);
        }
    }
    Ok(false)
}
