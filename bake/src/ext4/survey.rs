//! Lists the files of a tree and its grafts, and numbers their inodes in a reproducible order.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::block::BLOCK;
use super::file::{Content, File, Graft};
use super::folder::{self, Name};
use super::inode::{BODY, FIRST, ROOT};
use crate::host::XattrReader;

pub(super) struct Node {
    pub(super) number: u32,
    /// The file's path below the root, or the first of them if it has hard links.
    pub(super) path: PathBuf,
    pub(super) file: File,
    /// The number of hard links to it, counting `.` and `..` entries.
    pub(super) links: u32,
    /// Its entries, if it is a folder.
    pub(super) names: Vec<Name>,
}

/// What the names of a file with hard links have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum SharedInode {
    InTree(u64),
    OfGrafts(u64),
}

impl Node {
    /// How many blocks the file needs for its content and its extended attributes.
    fn blocks(&self) -> Result<u64> {
        let content = match &self.file.content {
            Content::Target(target) => u64::from(target.len() >= BODY.len()),
            Content::Data(data) => {
                data.runs()?.iter().map(|run| (run.end - run.start).div_ceil(BLOCK)).sum()
            }
            _ if self.file.is_folder() => folder::split(&self.names).len() as u64,
            _ => 0,
        };
        Ok(content + u64::from(!self.file.xattrs.is_empty()))
    }
}

/// Every path of `tree` and `grafts`. In this order, a folder is followed by all that it holds.
fn files(
    tree: &Path,
    grafts: Vec<Graft>,
    latest: i64,
) -> Result<BTreeMap<PathBuf, (File, Option<SharedInode>)>> {
    let (mut files, mut xattrs) = (BTreeMap::new(), XattrReader::new());
    for entry in WalkDir::new(tree) {
        let entry = entry?;
        let metadata = entry.metadata()?;
        let file = File::read(entry.path(), &metadata, &mut xattrs, latest)?;
        let shared = (metadata.nlink() > 1).then(|| SharedInode::InTree(metadata.ino()));
        files.insert(entry.path().strip_prefix(tree)?.to_owned(), (file, shared));
    }
    for Graft { path, shared_inode, file } in grafts {
        let shared = shared_inode.map(SharedInode::OfGrafts);
        files.insert(OsString::from_vec(path).into(), (file, shared));
    }
    Ok(files)
}

/// Lists every inode. The root comes first, and the others are numbered from [`FIRST`] on. In the
/// tree, a time after `latest` is lowered to it.
pub(super) fn nodes(tree: &Path, grafts: Vec<Graft>, latest: i64) -> Result<Vec<Node>> {
    let mut nodes = Vec::<Node>::new();
    // These two hold indexes into `nodes`.
    let (mut by_inode, mut folders) = (HashMap::new(), HashMap::<PathBuf, usize>::new());
    for (path, (file, shared_inode)) in files(tree, grafts, latest)? {
        let fresh = nodes.len();
        let index = shared_inode.map_or(fresh, |inode| *by_inode.entry(inode).or_insert(fresh));
        if index == fresh {
            let number = if fresh == 0 { ROOT } else { FIRST + fresh as u32 - 1 };
            nodes.push(Node { number, path: path.clone(), file, links: 0, names: Vec::new() });
        }
        let is_folder = nodes[index].file.is_folder();

        let mut link = |folder: usize, text: &OsStr, target: usize| {
            nodes[target].links += 1;
            let (inode, kind) = (nodes[target].number, nodes[target].file.kind());
            nodes[folder].names.push(Name { text: text.to_owned(), inode, kind });
        };
        let mut parent = index;
        if let Some((folder, name)) = path.parent().zip(path.file_name()) {
            let known = folders.get(folder);
            parent = *known.with_context(|| format!("/{} is not a folder", folder.display()))?;
            link(parent, name, index);
        }
        if is_folder {
            link(index, ".".as_ref(), index);
            link(index, "..".as_ref(), parent);
            folders.insert(path, index);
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

pub(crate) fn measure(tree: &Path, grafts: Vec<Graft>) -> Result<Usage> {
    let nodes = nodes(tree, grafts, 0)?;
    let blocks: u64 = nodes.iter().map(Node::blocks).sum::<Result<_>>()?;
    Ok(Usage { bytes: blocks * BLOCK, inodes: nodes.len() as u64 })
}
