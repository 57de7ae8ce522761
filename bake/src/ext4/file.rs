//! A file that is to be written: its attributes, and where its content is.

use std::fs::Metadata;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use kbake_common::size::MIB;
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use super::block::BLOCK;
use super::xattrs;
use crate::host::{XattrReader, has_data, has_holes};

/// Files are scanned in parts of this length, and a part that is all zeros is stored as a hole.
///
/// Where the source file's own holes lie is ignored, because that depends on the host's page sizes.
const HOLE: u64 = MIB;
/// A smaller file can look allocated on a host with huge pages, after a write of one byte.
const SMALLEST_SWAP: u64 = 8 * MIB;
const LONGEST_NAME: usize = 255;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct File {
    /// The file's type and permissions, as in `st_mode`.
    pub(crate) mode: u32,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    /// Its modification time, in seconds since 1970.
    pub(crate) time: i64,
    pub(crate) xattrs: Vec<(String, Vec<u8>)>,
    pub(crate) content: Content,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Content {
    /// A folder, a pipe or a socket.
    None,
    Data(Data),
    Target(Vec<u8>),
    Device {
        major: u32,
        minor: u32,
    },
}

/// The content of a regular file, which is a part or all of a file on the host.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Data {
    pub(super) source: PathBuf,
    pub(super) start: u64,
    pub(super) size: u64,
    /// Whether a file of nothing but zeros gets its blocks too.
    is_allocated: bool,
}

/// A file that goes onto the disk without being in the tree, so that it takes no memory there and
/// can have any owner, type and attributes. Its folder must be in the tree, or be another of these.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Graft {
    /// The path below the root, which need not be UTF-8.
    #[serde(with = "hex")]
    pub(crate) path: Vec<u8>,
    /// Grafts that have the same number here are hard links to one file.
    pub(crate) shared_inode: Option<u64>,
    pub(crate) file: File,
}

impl Graft {
    /// A file with no hard link, at the absolute `path`.
    pub(crate) fn new(path: &Path, file: File) -> Self {
        let path = path.strip_prefix("/").unwrap_or(path).as_os_str().as_encoded_bytes().to_vec();
        Self { path, shared_inode: None, file }
    }
}

impl File {
    /// A file that root owns and that has no extended attributes.
    pub(crate) fn new(kind: FileType, permissions: u32, time: i64, content: Content) -> Self {
        let mode = kind.as_raw_mode() | permissions;
        Self { mode, uid: 0, gid: 0, time, xattrs: Vec::new(), content }
    }

    /// Describes the file at `path` in the tree. A time after `latest` is lowered to it.
    pub(super) fn read(
        path: &Path,
        metadata: &Metadata,
        xattrs: &mut XattrReader,
        latest: i64,
    ) -> Result<Self> {
        let content = match FileType::from_raw_mode(metadata.mode()) {
            FileType::RegularFile => Content::Data(Data {
                is_allocated: !has_holes(metadata),
                ..Data::new(path.to_owned(), 0, metadata.len())
            }),
            FileType::Symlink => {
                Content::Target(fs_err::read_link(path)?.into_os_string().into_encoded_bytes())
            }
            // The sandbox lets nothing make a device.
            _ => Content::None,
        };
        let (mode, uid, gid) = (metadata.mode(), metadata.uid(), metadata.gid());
        let time = metadata.mtime().clamp(0, latest);
        Ok(Self { mode, uid, gid, time, xattrs: xattrs.read(path)?, content })
    }

    pub(crate) fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }

    pub(crate) fn is_folder(&self) -> bool {
        self.kind() == FileType::Directory
    }

    /// The length of a regular file, and 0 for any other.
    pub(crate) fn size(&self) -> u64 {
        if let Content::Data(data) = &self.content { data.size } else { 0 }
    }

    /// Fails if ext4 cannot hold this file at `path`. The host's kernel has seen to that for a file
    /// of the tree.
    pub(crate) fn check_storable(&self, path: &Path) -> Result<()> {
        let is_short = path.iter().all(|name| name.len() <= LONGEST_NAME);
        ensure!(is_short, "a name in its path has more than {LONGEST_NAME} bytes");
        if let Content::Target(target) = &self.content {
            let is_possible = (1..BLOCK as usize).contains(&target.len());
            ensure!(is_possible, "it is a link whose target is empty or too long");
        }
        if !self.xattrs.is_empty() {
            xattrs::block(&self.xattrs, 0, None)?;
        }
        Ok(())
    }
}

impl Data {
    /// The `size` bytes of `source` from `start` on.
    pub(crate) fn new(source: PathBuf, start: u64, size: u64) -> Self {
        Self { source, start, size, is_allocated: false }
    }

    /// The byte ranges of the file that need blocks. The rest become holes.
    pub(super) fn runs(&self) -> Result<Vec<Range<u64>>> {
        let whole = Vec::from_iter((self.size > 0).then_some(0..self.size));
        if self.size < HOLE {
            return Ok(whole);
        }
        let (source, mut runs) = (fs_err::File::open(&self.source)?, Vec::<Range<u64>>::new());
        // swapon refuses a file with holes, so a swap file's zeros are stored.
        if self.is_swap_file(&source)? {
            return Ok(whole);
        }
        for start in (0..self.size).step_by(HOLE as usize) {
            let end = self.size.min(start + HOLE);
            if has_data(source.file(), &(self.start + start..self.start + end))? {
                match runs.last_mut().filter(|last| last.end == start) {
                    Some(last) => last.end = end,
                    None => runs.push(start..end),
                }
            }
        }
        // A file that was filled with zeros, as dd does it, may become a swap file at boot.
        let may_become_swap = runs.is_empty() && self.is_allocated && self.size >= SMALLEST_SWAP;
        Ok(if may_become_swap { whole } else { runs })
    }

    /// mkswap writes its signature at the end of the first page.
    fn is_swap_file(&self, source: &fs_err::File) -> Result<bool> {
        let mut signature = [0; 10];
        source.file().read_exact_at(&mut signature, self.start + 4096 - 10)?;
        Ok(&signature == b"SWAPSPACE2")
    }
}
