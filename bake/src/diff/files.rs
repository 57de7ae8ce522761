//! Lists the files of a root file system, with the properties that `kbake diff` compares.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use ext4plus::inode::Inode;
use ext4plus::path::PathBuf;
use ext4plus::{FileType, ReadDir};
use kbake_common::digest::Digest;
use serde::{Serialize, Serializer};

use crate::formats::raw::FileSystem;

/// A file, folder, link or device.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct File {
    /// Its type, and its content or target.
    #[serde(flatten)]
    pub kind: Kind,
    /// The permissions, with the set-id and sticky bits.
    #[serde(serialize_with = "in_octal")]
    pub mode: u16,
    /// The owner's user id.
    pub uid: u32,
    /// The owner's group id.
    pub gid: u32,
    /// The value of each extended attribute, in hex. Capabilities and ACLs are among them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub xattrs: BTreeMap<String, String>,
}

/// A type of file, with its content.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum Kind {
    File { size: u64, digest: Digest },
    Folder,
    Link { target: String },
    BlockDevice,
    CharacterDevice,
    Pipe,
    Socket,
}

impl File {
    fn read(root: &FileSystem, inode: &Inode) -> Result<Self> {
        let kind = match inode.file_type() {
            FileType::Regular => {
                let (digest, size) = Digest::of_reader(root.open_inode(inode.clone())?)?;
                Kind::File { size, digest }
            }
            FileType::Directory => Kind::Folder,
            FileType::Symlink => Kind::Link { target: escape(&root.link_target(inode)?) },
            FileType::BlockDevice => Kind::BlockDevice,
            FileType::CharacterDevice => Kind::CharacterDevice,
            FileType::Fifo => Kind::Pipe,
            FileType::Socket => Kind::Socket,
        };
        let mut xattrs = BTreeMap::new();
        for name in inode.list_xattrs(root)? {
            let value = inode.get_xattr(root, &name)?.context("an attribute has no value")?;
            xattrs.insert(escape(&name), hex::encode(value));
        }
        Ok(Self { kind, mode: inode.metadata().mode(), uid: inode.uid(), gid: inode.gid(), xattrs })
    }

    /// The names of the properties in which the two files differ.
    pub(super) fn differences(&self, other: &Self) -> Vec<&'static str> {
        if std::mem::discriminant(&self.kind) != std::mem::discriminant(&other.kind) {
            return vec!["type"];
        }
        let content = if matches!(self.kind, Kind::Link { .. }) { "target" } else { "content" };
        let aspects = [
            (content, self.kind != other.kind),
            ("mode", self.mode != other.mode),
            ("owner", (self.uid, self.gid) != (other.uid, other.gid)),
            ("xattrs", self.xattrs != other.xattrs),
        ];
        aspects.into_iter().filter_map(|(name, differs)| differs.then_some(name)).collect()
    }
}

/// Every file by its path. No link is followed.
pub(super) fn list(root: &FileSystem) -> Result<BTreeMap<String, File>> {
    let mut files = BTreeMap::new();
    let mut unread = vec![(PathBuf::new("/"), root.read_root_inode()?)];
    while let Some((path, inode)) = unread.pop() {
        let name = escape(path.as_ref());
        let read = || {
            if inode.file_type().is_dir() {
                for entry in ReadDir::new((**root).clone(), &inode, path)? {
                    let entry = entry?;
                    if entry.file_name() != "." && entry.file_name() != ".." {
                        unread.push((entry.path(), Inode::read(root, entry.inode)?));
                    }
                }
            }
            File::read(root, &inode)
        };
        let file = read().with_context(|| format!("cannot read {name}"))?;
        files.insert(name, file);
    }
    Ok(files)
}

/// Escapes a name so that it is safe to print. Different names stay different.
fn escape(name: &[u8]) -> String {
    let mut text = String::new();
    for chunk in name.utf8_chunks() {
        for character in chunk.valid().chars() {
            if character.is_control() || character == '\\' {
                text.extend(character.escape_default());
            } else {
                text.push(character);
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

fn in_octal<S: Serializer>(mode: &u16, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{mode:04o}"))
}
