//! Lists a tree's files and numbers their inodes, in a reproducible order.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::Metadata;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::Result;
use kbake_common::size::MIB;
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::block::BLOCK;
use super::folder::{self, Name};
use super::inode::{BODY, FIRST, ROOT};
use crate::host::{XattrReader, has_data, has_holes};

/// Files are scanned in parts of this length, and a part that is all zeros is stored as a hole.
///
/// Where the source file's own holes lie is ignored, because that depends on the host's page sizes.
const HOLE: u64 = MIB;

pub(super) struct Node {
    pub(super) number: u32,
    /// The file's path, or the first of them if it has hard links.
    pub(super) path: PathBuf,
    pub(super) metadata: Metadata,
    /// The number of hard links to it, counting `.` and `..` entries.
    pub(super) links: u32,
    /// Its entries, if it is a folder.
    pub(super) names: Vec<Name>,
}

impl Node {
    pub(super) fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.metadata.mode())
    }

    /// The byte ranges of a regular file that need blocks. The rest become holes.
    pub(super) fn data(&self) -> Result<Vec<Range<u64>>> {
        let size = self.metadata.len();
        if size < HOLE {
            return Ok(Vec::from_iter((size > 0).then_some(0..size)));
        }
        let (file, mut runs) = (fs_err::File::open(&self.path)?, Vec::<Range<u64>>::new());
        // swapon refuses a file with holes, so a swap file's zeros are stored.
        if is_swap_file(&file)? {
            return Ok(Vec::from_iter(std::iter::once(0..size)));
        }
        for start in (0..size).step_by(HOLE as usize) {
            let part = start..size.min(start + HOLE);
            if has_data(file.file(), &part)? {
                match runs.last_mut().filter(|last| last.end == start) {
                    Some(last) => last.end = part.end,
                    None => runs.push(part),
                }
            }
        }
        // A file that was filled with zeros, as dd does it, may become a swap file at boot.
        if runs.is_empty() && !has_holes(&self.metadata) {
            runs.push(0..size);
        }
        Ok(runs)
    }

    /// How many blocks the file needs for its content and its extended attributes.
    fn blocks(&self, xattrs: &mut XattrReader) -> Result<u64> {
        let content = match self.kind() {
            FileType::Symlink => u64::from(self.metadata.len() >= BODY.len() as u64),
            FileType::Directory => folder::split(&self.names).len() as u64,
            FileType::RegularFile => {
                self.data()?.iter().map(|run| (run.end - run.start).div_ceil(BLOCK)).sum()
            }
            _ => 0,
        };
        Ok(content + u64::from(!xattrs.read(&self.path)?.is_empty()))
    }
}

/// mkswap writes its signature at the end of the first page.
fn is_swap_file(file: &fs_err::File) -> Result<bool> {
    let mut signature = [0; 10];
    file.file().read_exact_at(&mut signature, 4096 - 10)?;
    Ok(&signature == b"SWAPSPACE2")
}

/// Lists every inode of `tree`. The root comes first, and the others are numbered from [`FIRST`]
/// on.
pub(super) fn nodes(tree: &Path) -> Result<Vec<Node>> {
    let mut nodes = Vec::<Node>::new();
    // `by_inode` and `ancestors` hold indexes into `nodes`.
    let (mut by_inode, mut ancestors) = (HashMap::new(), Vec::new());
    for entry in WalkDir::new(tree).sort_by_file_name() {
        let entry = entry?;
        let metadata = entry.metadata()?;
        let (is_folder, fresh) = (metadata.is_dir(), nodes.len());
        let index = match by_inode.entry(metadata.ino()) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(unknown) => {
                let number = if fresh == 0 { ROOT } else { FIRST + fresh as u32 - 1 };
                let path = entry.path().to_owned();
                nodes.push(Node { number, path, metadata, links: 0, names: Vec::new() });
                *unknown.insert(fresh)
            }
        };

        let mut link = |folder: usize, text: &std::ffi::OsStr, target: usize| {
            nodes[target].links += 1;
            let (inode, kind) = (nodes[target].number, nodes[target].kind());
            nodes[folder].names.push(Name { text: text.to_owned(), inode, kind });
        };
        ancestors.truncate(entry.depth());
        let parent = ancestors.last().copied();
        if let Some(parent) = parent {
            link(parent, entry.file_name(), index);
        }
        if is_folder {
            link(index, ".".as_ref(), index);
            link(index, "..".as_ref(), parent.unwrap_or(index));
            ancestors.push(index);
        }
    }
    Ok(nodes)
}

/// The space that a tree needs in a file system, apart from the rare blocks of large extent trees.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Usage {
    pub(crate) bytes: u64,
    pub(crate) inodes: u64,
}

pub(crate) fn measure(tree: &Path) -> Result<Usage> {
    let nodes = nodes(tree)?;
    let mut xattrs = XattrReader::new();
    let blocks: u64 = nodes.iter().map(|node| node.blocks(&mut xattrs)).sum::<Result<_>>()?;
    Ok(Usage { bytes: blocks * BLOCK, inodes: nodes.len() as u64 })
}
