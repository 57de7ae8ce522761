//! What the standard library does not tell of a file: its extended attributes, where it is all zeros,
//! and a path to it if it has no name.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::Result;
use kbake_common::sparse;

/// Linux's limit for a list of attribute names, and for a value.
const XATTR_LIMIT: usize = 1 << 16;
static ZEROS: [u8; 1 << 16] = [0; _];

/// Keeps its buffers from one file to the next.
pub(crate) struct XattrReader {
    names: Vec<u8>,
    value: Vec<u8>,
}

impl XattrReader {
    pub(crate) fn new() -> Self {
        Self { names: vec![0; XATTR_LIMIT], value: vec![0; XATTR_LIMIT] }
    }

    /// The names in order, with their values. A link is not followed.
    pub(crate) fn read(&mut self, path: &Path) -> Result<Vec<(String, Vec<u8>)>> {
        let length = rustix::fs::llistxattr(path, &mut self.names[..])?;
        let mut names =
            Vec::from_iter(str::from_utf8(&self.names[..length])?.split_terminator('\0'));
        // The label is the host's, and the sandbox could not set it again.
        names.retain(|&name| name != "security.selinux");
        names.sort_unstable();
        let read = |name: &str| {
            let length = rustix::fs::lgetxattr(path, name, &mut self.value[..])?;
            Ok((name.to_owned(), self.value[..length].to_vec()))
        };
        names.into_iter().map(read).collect()
    }
}

/// Where another program of this user finds `file`, for as long as it is open here.
pub(crate) fn path_of_open(file: &File) -> PathBuf {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into()
}

pub(crate) fn is_zero(bytes: &[u8]) -> bool {
    bytes.chunks(ZEROS.len()).all(|part| *part == ZEROS[..part.len()])
}

/// Whether any of the bytes in `range` is not zero.
pub(crate) fn has_data(file: &File, range: &Range<u64>) -> io::Result<bool> {
    // The first sector nearly always settles it, so that data is not read in full.
    for end in [range.end.min(range.start + 512), range.end] {
        let mut bytes = vec![0; (end - range.start) as usize];
        sparse::read_at(file, &mut bytes, range.start)?;
        if !is_zero(&bytes) {
            return Ok(true);
        }
    }
    Ok(false)
}
