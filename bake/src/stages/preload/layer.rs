//! Reads a layer's tar file as the folder that containerd would unpack it into for overlayfs.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::FileType;
use tar::{EntryType, Header, OldHeader};

use crate::ext4::{Content, Data, File};
use crate::sandbox::XATTR_PREFIX;

/// In a tar, an entry with this prefix deletes a file of the layers below. For overlayfs, a device
/// with the number 0 does.
const WHITEOUT_PREFIX: &[u8] = b".wh.";
/// In a tar, this entry hides all that the layers below have in its folder. For overlayfs, an
/// attribute of the folder does.
const OPAQUE_ENTRY: &[u8] = b".wh..wh..opq";
const OPAQUE_XATTR: &str = "trusted.overlay.opaque";

/// The files of one layer, by their paths in it. The empty path is the layer's own folder.
pub(super) struct Layer {
    pub(super) files: BTreeMap<PathBuf, LayerFile>,
}

#[derive(Clone)]
pub(super) struct LayerFile {
    pub(super) file: File,
    /// The number of the tar's entry that made the file, which its hard links share.
    pub(super) entry: Option<u32>,
}

impl Layer {
    /// `below` are the layers that this one lies on, the nearest first. A folder that only a path
    /// implies gets its attributes from them, or else gets the `time`.
    ///
    /// This fails for the rare layer whose folder might differ from containerd's.
    pub(super) fn read(tar: &Path, below: &[&Self], time: i64) -> Result<Self> {
        let plain_folder = File::new(FileType::Directory, 0o755, time, Content::None);
        let mut layer = Self { files: BTreeMap::new() };
        layer.insert(PathBuf::new(), plain_folder.clone(), None);

        let mut archive = tar::Archive::new(fs_err::File::open(tar)?);
        for (number, entry) in (0..).zip(archive.entries_with_seek()?) {
            let mut entry = entry?;
            let path = relative(&entry.path()?)?;
            let is_file = !entry.header().entry_type().is_pax_global_extensions();
            if let Some(folder) = path.parent().filter(|_| is_file) {
                let added = layer
                    .imply_folder(folder, below, &plain_folder)
                    .and_then(|()| layer.add(&path, &mut entry, number, tar));
                added.with_context(|| format!("kbake cannot unpack /{}", path.display()))?;
            }
        }
        Ok(layer)
    }

    /// Makes sure that the layer has the folder `path`, and those above it.
    fn imply_folder(&mut self, path: &Path, below: &[&Self], plain_folder: &File) -> Result<()> {
        if let Some(known) = self.files.get(path) {
            ensure!(known.file.is_folder(), "the layer's /{} is not a folder", path.display());
            return Ok(());
        }
        self.imply_folder(path.parent().unwrap_or(Path::new("")), below, plain_folder)?;
        let lower = below.iter().find_map(|layer| layer.files.get(path)).map(|it| &it.file);
        // containerd would take the attributes of the folder that the link leads to.
        let is_link = lower.is_some_and(|file| file.kind() == FileType::Symlink);
        ensure!(!is_link, "/{} is a symbolic link in a layer below", path.display());
        let mut folder = lower.filter(|file| file.is_folder()).unwrap_or(plain_folder).clone();
        folder.xattrs.retain(|(name, _)| name != OPAQUE_XATTR);
        folder.check_storable(path)?;
        self.insert(path.to_owned(), folder, None);
        Ok(())
    }

    fn add(
        &mut self,
        path: &Path,
        entry: &mut tar::Entry<impl Read>,
        number: u32,
        tar: &Path,
    ) -> Result<()> {
        let name = path.file_name().unwrap_or_default().as_bytes();
        if name == OPAQUE_ENTRY {
            let folder = path.parent().and_then(|folder| self.files.get_mut(folder));
            make_opaque(&mut folder.context("it has no folder")?.file);
        } else if let Some(deleted) = name.strip_prefix(WHITEOUT_PREFIX) {
            ensure!(!matches!(deleted, b"" | b"." | b".."), "it names no file to delete");
            let (time, device) = (time_of(entry)?, Content::Device { major: 0, minor: 0 });
            let whiteout = File::new(FileType::CharacterDevice, 0, time, device);
            whiteout.check_storable(path)?;
            self.insert(path.with_file_name(OsStr::from_bytes(deleted)), whiteout, None);
        } else if entry.header().entry_type().is_hard_link() {
            let target = relative(&entry.link_name()?.unwrap_or_default())?;
            let target = self.files.get(&target).filter(|it| it.entry.is_some());
            let target = target.context("it is a hard link to a file outside its layer")?.clone();
            // containerd gives the shared file the link's attributes.
            let (file, own) = (&target.file, header_of(entry));
            let is_alike = (own.uid()?, own.gid()?) == (file.uid.into(), file.gid.into())
                && own.mode()? & 0o7777 == file.mode & 0o7777
                && xattrs_of(entry)? == file.xattrs;
            ensure!(is_alike, "it is a hard link with other attributes than its file's");
            file.check_storable(path)?;
            self.insert(path.to_owned(), target.file, target.entry);
        } else {
            let file = describe(entry, tar)?;
            file.check_storable(path)?;
            let number = (!file.is_folder()).then_some(number);
            self.insert(path.to_owned(), file, number);
        }
        Ok(())
    }

    /// A later entry replaces an earlier one, except that a folder keeps what is in it.
    fn insert(&mut self, path: PathBuf, mut file: File, entry: Option<u32>) {
        let earlier = self.files.get(&path).map(|it| &it.file).filter(|file| file.is_folder());
        match earlier {
            Some(_) if !file.is_folder() => {
                let inside = self.files.range(path.clone()..).map(|(other, _)| other.clone());
                for other in Vec::from_iter(inside.take_while(|other| other.starts_with(&path))) {
                    self.files.remove(&other);
                }
            }
            Some(earlier) if is_opaque(earlier) => make_opaque(&mut file),
            _ => {}
        }
        self.files.insert(path, LayerFile { file, entry });
    }
}

fn describe(entry: &mut tar::Entry<impl Read>, tar: &Path) -> Result<File> {
    let (xattrs, header) = (xattrs_of(entry)?, header_of(entry));
    let device = || {
        let (major, minor) = (header.device_major()?, header.device_minor()?);
        anyhow::Ok(Content::Device { major: major.unwrap_or(0), minor: minor.unwrap_or(0) })
    };
    let mut permissions = header.mode()? & 0o7777;
    let (kind, content) = match header.entry_type() {
        EntryType::Regular if !entry.path_bytes().ends_with(b"/") => {
            let data = Data::new(tar.to_owned(), entry.raw_file_position(), entry.size());
            (FileType::RegularFile, Content::Data(data))
        }
        // The oldest tar format marks a folder only by a slash at the end of its name.
        EntryType::Directory | EntryType::Regular => (FileType::Directory, Content::None),
        EntryType::Symlink => {
            permissions = 0o777;
            (FileType::Symlink, Content::Target(entry.link_name_bytes().unwrap_or_default().into()))
        }
        EntryType::Fifo => (FileType::Fifo, Content::None),
        EntryType::Char => (FileType::CharacterDevice, device()?),
        EntryType::Block => (FileType::BlockDevice, device()?),
        other => bail!("it has tar's type {other:?}"),
    };
    let (uid, gid) = (header.uid()?.try_into()?, header.gid()?.try_into()?);
    Ok(File { uid, gid, xattrs, ..File::new(kind, permissions, time_of(entry)?, content) })
}

fn xattrs_of(entry: &mut tar::Entry<impl Read>) -> Result<Vec<(String, Vec<u8>)>> {
    let mut xattrs = BTreeMap::new();
    for extension in entry.pax_extensions()?.into_iter().flatten() {
        let extension = extension?;
        let key = extension.key()?;
        ensure!(!key.starts_with("GNU.sparse."), "it is a sparse file");
        match key.strip_prefix(XATTR_PREFIX) {
            Some(name) if name.starts_with("system.") => bail!("it has an ACL"),
            // containerd ignores these too, since they would let an image instruct overlayfs.
            Some(name) if name.starts_with("trusted.") => {}
            Some(name) => _ = xattrs.insert(name.to_owned(), extension.value_bytes().to_vec()),
            None => {}
        }
    }
    Ok(xattrs.into_iter().collect())
}

fn time_of(entry: &tar::Entry<impl Read>) -> Result<i64> {
    Ok(header_of(entry).mtime()?.try_into()?)
}

/// The entry's header with 0 for each blank number, as Go reads it. The tar crate refuses a blank.
fn header_of(entry: &tar::Entry<impl Read>) -> Header {
    let mut header = entry.header().clone();
    let OldHeader { mode, uid, gid, mtime, .. } = header.as_old_mut();
    for field in [&mut mode[..], uid, gid, mtime] {
        if field.iter().all(|byte| matches!(byte, 0 | b' ')) {
            field[0] = b'0';
        }
    }
    header
}

/// `path` without a leading `/` or `./`. Fails if it has `..`.
fn relative(path: &Path) -> Result<PathBuf> {
    let climbs = path.components().any(|part| part == Component::ParentDir);
    ensure!(!climbs, "the path {} has `..` in it", path.display());
    Ok(path.components().filter(|part| matches!(part, Component::Normal(_))).collect())
}

fn is_opaque(folder: &File) -> bool {
    folder.xattrs.iter().any(|(name, _)| name == OPAQUE_XATTR)
}

fn make_opaque(folder: &mut File) {
    if !is_opaque(folder) {
        folder.xattrs.push((OPAQUE_XATTR.to_owned(), b"y".to_vec()));
    }
}

#[cfg(test)]
mod tests {
    use EntryType::{Directory, Link, Regular, Symlink};

    use super::*;

    /// Reads a layer whose entries are a type, a path and a link's target. Each has the mode 750.
    fn read(entries: &[(EntryType, &str, &str)], below: &[&Layer]) -> Result<Layer> {
        let mut builder = tar::Builder::new(tempfile::NamedTempFile::new()?);
        for &(kind, path, target) in entries {
            let mut header = Header::new_gnu();
            header.set_size(0);
            header.set_entry_type(kind);
            header.set_mode(0o750);
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
            header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
            header.set_cksum();
            builder.append(&header, std::io::empty())?;
        }
        Layer::read(builder.into_inner()?.path(), below, 0)
    }

    fn listing(layer: &Layer) -> Vec<String> {
        let line = |(path, it): (&PathBuf, &LayerFile)| {
            let opaque = if is_opaque(&it.file) { " opaque" } else { "" };
            format!("/{} {:o}{opaque}", path.display(), it.file.mode)
        };
        layer.files.iter().map(line).collect()
    }

    #[test]
    fn whiteouts_implied_folders_and_replaced_entries_are_as_overlayfs_needs_them() {
        let lower = read(&[(Regular, "a/.wh..wh..opq", ""), (Directory, "./a/", "")], &[]).unwrap();
        assert_eq!(listing(&lower), ["/ 40755", "/a 40750 opaque"]);

        let entries = [
            (Directory, "./", ""),
            (Regular, "/a/new/.wh.gone", ""),
            (Regular, "b/file", ""),
            (Link, "link", "./b/file"),
            (Symlink, "b", "elsewhere"),
        ];
        let upper = read(&entries, &[&lower]).unwrap();
        let expected = [
            "/ 40755",
            "/a 40750",
            "/a/new 40755",
            "/a/new/gone 20000",
            "/b 120777",
            "/link 100750",
        ];
        assert_eq!(listing(&upper), expected);
    }

    #[test]
    fn a_layer_that_might_come_out_differently_is_refused() {
        let lower = read(&[(Symlink, "tmp", "var/tmp")], &[]).unwrap();
        for (entries, cause) in [
            (&[(Regular, "../up", "")][..], "has `..` in it"),
            (&[(Symlink, "lib", "/etc"), (Regular, "lib/passwd", "")], "/lib is not a folder"),
            (&[(Link, "link", "lower")], "outside its layer"),
            (&[(Regular, "a/.wh...", "")], "names no file"),
            (&[(Symlink, "link", "")], "target is empty"),
            (&[(Regular, "tmp/file", "")], "a symbolic link in a layer below"),
            (&[(Symlink, "a", "b"), (Link, "c", "a")], "other attributes"),
            (&[(EntryType::new(b'V'), "label", "")], "tar's type"),
        ] {
            let error = read(entries, &[&lower]).err().unwrap();
            assert!(format!("{error:#}").contains(cause), "{error:#}");
        }
    }
}
