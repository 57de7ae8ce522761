//! Every file of a root file system, with all that is compared of it.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use ext4_view::{Ext4, FileType, Metadata, Path, PathBuf};
use kbake_common::digest::Digest;
use serde::{Serialize, Serializer};

use super::xattrs::Xattrs;

/// A file, folder, link or device.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct File {
    /// Which of those it is.
    #[serde(flatten)]
    pub kind: Kind,
    /// The permissions, with the set-id and sticky bits.
    #[serde(serialize_with = "in_octal")]
    pub mode: u16,
    /// The user's id.
    pub uid: u32,
    /// The group's id.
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
    fn read(root: &Ext4, path: Path<'_>, metadata: &Metadata) -> Result<Self> {
        let kind = match metadata.file_type() {
            FileType::Regular => {
                let (digest, size) = Digest::of_reader(root.open(path)?)?;
                Kind::File { size, digest }
            }
            FileType::Directory => Kind::Folder,
            FileType::Symlink => Kind::Link { target: spell(root.read_link(path)?.as_ref()) },
            FileType::BlockDevice => Kind::BlockDevice,
            FileType::CharacterDevice => Kind::CharacterDevice,
            FileType::Fifo => Kind::Pipe,
            FileType::Socket => Kind::Socket,
        };
        let (mode, uid, gid) = (metadata.mode(), metadata.uid(), metadata.gid());
        Ok(Self { kind, mode, uid, gid, xattrs: BTreeMap::new() })
    }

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

/// By path. No link is followed.
pub(super) fn list(root: &Ext4, mut xattrs: Xattrs) -> Result<BTreeMap<String, File>> {
    let (mut files, mut open) = (BTreeMap::new(), vec![(PathBuf::new("/"), root.metadata("/")?)]);
    while let Some((path, metadata)) = open.pop() {
        let name = spell(path.as_ref());
        let mut read = || {
            if metadata.is_dir() {
                for entry in root.read_dir(&path)? {
                    let entry = entry?;
                    if entry.file_name() != "." && entry.file_name() != ".." {
                        open.push((entry.path(), entry.metadata()?));
                    }
                }
            }
            File::read(root, path.as_path(), &metadata)
        };
        let file = read().with_context(|| format!("cannot read {name}"))?;
        let own = xattrs.remove(path.as_ref()).unwrap_or_default().into_iter();
        let xattrs = own.map(|(name, value)| (spell(&name), hex::encode(value))).collect();
        files.insert(name, File { xattrs, ..file });
    }
    Ok(files)
}

/// A name as text that is safe on a terminal. No two names get the same.
fn spell(name: &[u8]) -> String {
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
