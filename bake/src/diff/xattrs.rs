//! The extended attributes on a disk. `ext4-view` does not read them, and this fork of it does.

use std::collections::HashMap;
use std::error::Error;
use std::path::Path;

use anyhow::{Context, Result};
use ext4plus::inode::Inode;
use ext4plus::path::PathBuf;
use ext4plus::{Ext4, Ext4Read};
use fs_err::os::unix::fs::FileExt;

/// The names and values of each file that has any, by its path.
pub(super) type Xattrs = HashMap<Vec<u8>, Vec<(Vec<u8>, Vec<u8>)>>;

pub(super) fn list(disk: &Path, offset: u64) -> Result<Xattrs> {
    let root = Ext4::load(Box::new(Partition { disk: fs_err::File::open(disk)?, offset }))?;
    let (mut xattrs, mut open) =
        (Xattrs::new(), vec![(PathBuf::new("/"), root.read_root_inode()?)]);
    while let Some((path, inode)) = open.pop() {
        for name in inode.list_xattrs(&root)? {
            let value = inode.get_xattr(&root, &name)?.context("an attribute has no value")?;
            xattrs.entry(path.as_ref().to_vec()).or_default().push((name, value));
        }
        if inode.file_type().is_dir() {
            for entry in root.read_dir(&path)? {
                let entry = entry?;
                if entry.file_name() != "." && entry.file_name() != ".." {
                    open.push((entry.path(), Inode::read(&root, entry.inode)?));
                }
            }
        }
    }
    Ok(xattrs)
}

struct Partition {
    disk: fs_err::File,
    offset: u64,
}

impl Ext4Read for Partition {
    fn read(&self, start: u64, buffer: &mut [u8]) -> Result<(), Box<dyn Error + Send + Sync>> {
        Ok(self.disk.read_exact_at(buffer, self.offset + start)?)
    }
}
