//! Reads a disk's root file system into a tar file, from which the sandbox makes a tree.

use std::ffi::OsStr;
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ext4plus::inode::Inode;
use ext4plus::{FileType, ReadDir};
use kbake_common::error::find;
use tar::{EntryType, Header};

use crate::ext4;
use crate::formats::raw::FileSystem;
use crate::sandbox::{Body, TarWriter};
use crate::stages::preload::UNPACKED_LAYERS;

pub(super) fn write_tar(root: &FileSystem, output: impl Write) -> Result<()> {
    let mut tar = TarWriter::new(BufWriter::with_capacity(1 << 18, output));
    let mut folders = vec![(ext4plus::path::PathBuf::new("/"), root.read_root_inode()?)];
    while let Some((path, folder)) = folders.pop() {
        for entry in ReadDir::new((**root).clone(), &folder, path)? {
            let entry = entry?;
            if entry.file_name() == "." || entry.file_name() == ".." {
                continue;
            }
            let (path, inode) = (entry.path(), Inode::read(root, entry.inode)?);
            let name = to_path(path.as_ref());
            add(&mut tar, root, name.strip_prefix("/")?, &inode)
                .with_context(|| format!("cannot copy {}", name.display()))?;
            // Unpacked layers can be larger than the memory, and a user namespace cannot hold them.
            if inode.file_type().is_dir() && name != Path::new(UNPACKED_LAYERS) {
                folders.push((path, inode));
            }
        }
    }
    Ok(tar.finish()?.flush()?)
}

pub(super) fn is_broken_pipe(error: &anyhow::Error) -> bool {
    find::<io::Error>(error).is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

fn add(
    tar: &mut TarWriter<impl Write>,
    root: &FileSystem,
    name: &Path,
    inode: &Inode,
) -> Result<()> {
    let (kind, body) = match inode.file_type() {
        FileType::Regular => (EntryType::Regular, Body::Data(root.open_inode(inode.clone())?)),
        FileType::Symlink => (EntryType::Symlink, Body::Target(to_path(&root.link_target(inode)?))),
        FileType::Directory => (EntryType::Directory, Body::None),
        FileType::Fifo => (EntryType::Fifo, Body::None),
        // The sandbox has devices of its own, and nothing listens on a socket.
        _ => return Ok(()),
    };
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(if kind.is_file() { inode.size_in_bytes() } else { 0 });
    header.set_mode(inode.metadata().mode().into());
    header.set_uid(inode.uid().into());
    header.set_gid(inode.gid().into());
    header.set_mtime(inode.mtime().as_secs());

    let mut xattrs = Vec::new();
    for name in inode.list_xattrs(root)? {
        let (value, name) = (inode.get_xattr(root, &name)?, String::from_utf8(name)?);
        let value = ext4::xattr_from_stored(&name, value.unwrap_or_default());
        xattrs.push((name, value));
    }
    let has_links = !kind.is_dir() && inode.links_count() > 1;
    tar.add(name, header, has_links.then(|| (0, inode.index.get().into())), xattrs, body)
}

fn to_path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}
