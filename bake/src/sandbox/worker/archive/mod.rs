//! Packs a tree into a tar and unpacks one, keeping owners, hard links, capabilities and ACLs.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use kbake_common::digest::Hashing;
use rustix::fs::{self, AtFlags, FileType, Gid, Uid, XattrFlags};
use tar::{EntryType, Header, HeaderMode};

use super::survey::{times, walk};
use super::tree::Tree;
use crate::cache::Blob;
use crate::host::{SparseWriter, XattrReader, has_holes};
use crate::sandbox::tar_writer::{Body, HEX_XATTR_PREFIX, TarWriter, XATTR_PREFIX};

const BUFFER: usize = 1 << 18;

/// Unpacks `tar` into `tree`. The tar crate's own `unpack` would resolve links against the host's
/// root.
pub(super) fn unpack(tree: &Tree, tar: impl Read) -> Result<()> {
    let mut folders = Vec::new();
    let mut buffer = vec![0; BUFFER];
    for entry in tar::Archive::new(BufReader::with_capacity(BUFFER, tar)).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        let context = || format!("cannot unpack {}", path.display());
        let attributes = Attributes::of(&mut entry).with_context(context)?;
        unpack_entry(tree, &path, &mut entry, &attributes, &mut buffer).with_context(context)?;
        if entry.header().entry_type().is_dir() {
            folders.push((path, attributes));
        }
    }
    // Set the folders' attributes last. Otherwise adding files would change a folder's time, and
    // they would inherit its default ACL.
    let device = tree.open_file(Path::new("/"))?.metadata()?.dev();
    for (path, attributes) in &folders {
        let folder = tree.open_file(path)?;
        // Skip mount points such as /proc, whose attributes a user namespace may not change.
        let is_below_run = path.parent().is_some_and(|parent| parent.starts_with("run"));
        if folder.metadata()?.dev() == device || is_below_run {
            attributes.apply(&folder)?;
        }
    }
    Ok(())
}

fn unpack_entry(
    tree: &Tree,
    path: &Path,
    entry: &mut tar::Entry<impl Read>,
    attributes: &Attributes,
    buffer: &mut [u8],
) -> Result<()> {
    let target = entry.link_name()?.unwrap_or_default().into_owned();
    match entry.header().entry_type() {
        EntryType::Directory => drop(tree.create_folders(path)?),
        kind @ (EntryType::Regular | EntryType::Continuous) => {
            let file = tree.create_file(path)?;
            if kind.is_contiguous() {
                copy(entry, &mut &file, buffer)?;
            } else {
                copy(entry, &mut SparseWriter::new(&file), buffer)?;
            }
            attributes.apply(&file)?;
        }
        EntryType::Link => {
            let ((from, old), (to, new)) = (tree.parent(&target)?, tree.make_room_for(path)?);
            fs::linkat(from, old, to, new, AtFlags::empty())?;
        }
        EntryType::Symlink => {
            let (parent, name) = tree.make_room_for(path)?;
            fs::symlinkat(&target, &parent, name)?;
            let (uid, gid) = attributes.owner;
            fs::chownat(&parent, name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)?;
            fs::utimensat(&parent, name, &times(attributes.time), AtFlags::SYMLINK_NOFOLLOW)?;
        }
        EntryType::Fifo => {
            let (parent, name) = tree.make_room_for(path)?;
            fs::mknodat(parent, name, FileType::Fifo, 0o600.into(), 0)?;
            attributes.apply(&tree.open_file(path)?)?;
        }
        // A user namespace cannot make devices, and a booted system makes its own.
        _ => {}
    }
    Ok(())
}

fn copy(
    entry: &mut tar::Entry<impl Read>,
    output: &mut impl Write,
    buffer: &mut [u8],
) -> Result<()> {
    let size = entry.size();
    for offset in (0..size).step_by(BUFFER) {
        let chunk = &mut buffer[..(size - offset).min(BUFFER as u64) as usize];
        entry.read_exact(chunk).context("the archive ends in this file")?;
        output.write_all(chunk)?;
    }
    Ok(())
}

struct Attributes {
    owner: (Uid, Gid),
    mode: u32,
    time: i64,
    xattrs: Vec<(String, Vec<u8>)>,
}

impl Attributes {
    fn of(entry: &mut tar::Entry<impl Read>) -> Result<Self> {
        let mut xattrs = Vec::new();
        for extension in entry.pax_extensions()?.into_iter().flatten() {
            let extension = extension?;
            if let Some(name) = extension.key()?.strip_prefix(XATTR_PREFIX) {
                xattrs.push((name.to_owned(), extension.value_bytes().to_vec()));
            } else if let Some(name) = extension.key()?.strip_prefix(HEX_XATTR_PREFIX) {
                xattrs.push((name.to_owned(), hex::decode(extension.value_bytes())?));
            }
        }
        let header = entry.header();
        let id = |id: u64| u32::try_from(id).context("its owner's id is too high");
        Ok(Self {
            owner: (Uid::from_raw(id(header.uid()?)?), Gid::from_raw(id(header.gid()?)?)),
            mode: header.mode()? & 0o7777,
            time: header.mtime()?.try_into()?,
            xattrs,
        })
    }

    /// Sets the attributes on `file`. The owner is first, as changing it clears set-id bits and
    /// capabilities.
    fn apply(&self, file: &File) -> Result<()> {
        fs::fchown(file, Some(self.owner.0), Some(self.owner.1))?;
        fs::fchmod(file, self.mode.into())?;
        for (name, value) in &self.xattrs {
            fs::fsetxattr(file, name, value, XattrFlags::empty())?;
        }
        Ok(fs::futimens(file, &times(self.time))?)
    }
}

pub(super) fn pack(root: &Path, tar: &Path, for_cache: bool) -> Result<Blob> {
    let mut paths = walk(root)?.split_off(1);
    if for_cache {
        let in_run = walk(&root.join("run"))?.into_iter().skip(1);
        paths.extend(in_run.filter(|(path, _)| !path.starts_with(root.join("run/kbake"))));
    }
    let file = fs_err::OpenOptions::new().append(true).open(tar)?;
    let mut writer = TarWriter::new(BufWriter::with_capacity(BUFFER, Hashing::new(&file)));
    let mut xattr_reader = XattrReader::new();
    for (path, metadata) in &paths {
        let body = match FileType::from_raw_mode(metadata.mode()) {
            FileType::RegularFile => Body::Data(File::open(path)?),
            FileType::Symlink => Body::Target(fs_err::read_link(path)?),
            FileType::Directory | FileType::Fifo => Body::None,
            // tar cannot hold a socket, and the process that listened on it has ended anyway.
            _ => continue,
        };
        let mut header = Header::new_gnu();
        header.set_metadata_in_mode(metadata, HeaderMode::Complete);
        header.set_mode(metadata.mode() & 0o7777);
        // tar's type for a contiguous file tells `unpack` to leave no holes in it.
        if for_cache && metadata.is_file() && !has_holes(metadata) {
            header.set_entry_type(EntryType::Continuous);
        }
        let has_links = !metadata.is_dir() && metadata.nlink() > 1;
        let shared_inode = has_links.then(|| (metadata.dev(), metadata.ino()));
        writer.add(
            path.strip_prefix(root)?,
            header,
            shared_inode,
            xattr_reader.read(path)?,
            body,
        )?;
    }
    let digest = writer.finish()?.into_inner().map_err(io::IntoInnerError::into_error)?.digest();
    Ok(Blob { digest, size: file.metadata()?.len() })
}

#[cfg(test)]
mod properties;

#[cfg(test)]
mod tests {
    use super::*;

    fn tar(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for &(kind, path, target) in entries {
            let mut header = Header::new_gnu();
            header.set_entry_type(kind);
            header.set_mode(0o755);
            header.set_size(0);
            header.set_mtime(1);
            header.set_uid(rustix::process::getuid().as_raw().into());
            header.set_gid(rustix::process::getgid().as_raw().into());
            // Write the fields directly, as the tar crate refuses paths with `..` that other
            // programs write.
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
            header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
            header.set_cksum();
            builder.append(&header, io::empty()).unwrap();
        }
        builder.into_inner().unwrap()
    }

    #[test]
    fn no_entry_reaches_outside_the_tree() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().join("root");
        fs_err::create_dir(&root).unwrap();
        fs_err::write(folder.path().join("secret"), "").unwrap();
        let tree = Tree::open(&root).unwrap();

        let climbing = tar(&[
            (EntryType::Regular, "../a", ""),
            (EntryType::Symlink, "up", ".."),
            (EntryType::Regular, "up/b", ""),
        ]);
        unpack(&tree, &climbing[..]).unwrap();
        assert!(unpack(&tree, &tar(&[(EntryType::Link, "stolen", "../secret")])[..]).is_err());

        assert!(root.join("a").is_file() && root.join("b").is_file());
        assert_eq!(fs_err::read_dir(folder.path()).unwrap().count(), 2);
    }

    #[test]
    fn holes_written_zeros_and_an_attribute_with_a_line_feed_survive_packing() {
        let [first, second] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let (tar, size) = (tempfile::NamedTempFile::new().unwrap(), 16 << 20);
        let file = File::create(first.path().join("sparse")).unwrap();
        file.set_len(size).unwrap();
        fs::fsetxattr(&file, "user.note", b"two\nlines", XattrFlags::empty()).unwrap();
        fs_err::write(first.path().join("zeros"), vec![0; size as usize]).unwrap();
        fs_err::create_dir(first.path().join("run")).unwrap();

        pack(first.path(), tar.path(), true).unwrap();
        unpack(&Tree::open(second.path()).unwrap(), tar.as_file()).unwrap();

        let copy = second.path().join("sparse");
        let metadata = copy.metadata().unwrap();
        assert_eq!((metadata.len(), metadata.blocks() * 512 < size / 8), (size, true));
        assert!(!has_holes(&second.path().join("zeros").metadata().unwrap()));
        let xattrs = XattrReader::new().read(&copy).unwrap();
        assert_eq!(xattrs, [("user.note".into(), b"two\nlines".into())]);
    }

    #[test]
    fn a_tree_survives_packing() {
        let [first, second] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let tars = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        let entries = tar(&[
            (EntryType::Directory, "d", ""),
            (EntryType::Regular, "d/file", ""),
            (EntryType::Link, "d/hard", "d/file"),
            (EntryType::Symlink, "d/soft", "/d//file"),
            (EntryType::Fifo, "pipe", ""),
        ]);
        unpack(&Tree::open(first.path()).unwrap(), &entries[..]).unwrap();
        let packed = pack(first.path(), tars[0].path(), false).unwrap();
        unpack(&Tree::open(second.path()).unwrap(), tars[0].as_file()).unwrap();

        assert_eq!(pack(second.path(), tars[1].path(), false).unwrap(), packed);
        assert_eq!(second.path().join("d/hard").metadata().unwrap().nlink(), 2);
        assert_eq!(second.path().join("d").metadata().unwrap().mtime(), 1);
        assert_eq!(
            fs_err::read_link(second.path().join("d/soft")).unwrap().as_os_str(),
            "/d//file"
        );
    }
}
