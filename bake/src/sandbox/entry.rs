//! A file, folder or link to be put into a tree.

use std::io::{self, BufReader, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use kbake_common::digest::{Digest, Hashing};
use kbake_common::fail;
use kbake_common::size::MIB;
use serde::{Deserialize, Serialize};

use crate::data;
use crate::host::has_data;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) path: PathBuf,
    pub(crate) kind: Kind,
    /// The default is 0644 for a file and 0755 for a new folder, and an existing folder keeps its
    /// mode. A file that replaces a private one keeps that one's owner and readers in any case.
    pub(crate) mode: Option<u32>,
    /// `USER[:GROUP]`, as numbers or as names in the tree's own passwd and group. The default is
    /// root.
    pub(crate) owner: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Kind {
    File(Content),
    Folder,
    /// A folder that gets mode 0700 if it is new. One that exists keeps its mode.
    PrivateFolder,
    Link(PathBuf),
    /// Changes the mode or owner of a file or folder that is there.
    Existing,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Content {
    Bytes(#[serde(with = "hex")] Vec<u8>),
    /// A file on the host that cannot change during the bake, such as one in the cache.
    Copy(PathBuf),
    /// A user's file on the host. Copying it fails if it no longer has this digest.
    Pinned(PathBuf, Digest),
}

impl Content {
    pub(crate) fn bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.write_to(&mut bytes).map(|()| bytes)
    }

    pub(super) fn write_to(&self, output: &mut impl Write) -> Result<()> {
        match self {
            Self::Bytes(bytes) => output.write_all(bytes)?,
            Self::Copy(source) => {
                io::copy(&mut fs_err::File::open(source)?.into_parts().0, output)?;
            }
            Self::Pinned(source, digest) => {
                let mut input = BufReader::with_capacity(1 << 18, fs_err::File::open(source)?);
                let mut output = Hashing::new(output);
                io::copy(&mut input, &mut output)?;
                if output.digest() != *digest {
                    fail!("{} has changed since the bake began", source.display(); "run it again");
                }
            }
        }
        Ok(())
    }
}

impl Entry {
    pub(crate) fn new(path: impl Into<PathBuf>, kind: Kind) -> Self {
        Self { path: path.into(), kind, mode: None, owner: None }
    }

    pub(crate) fn file(path: impl Into<PathBuf>, bytes: impl Into<Vec<u8>>) -> Self {
        Self::new(path, Kind::File(Content::Bytes(bytes.into())))
    }

    /// The built-in script `name`, as a program in `folder`.
    pub(crate) fn script(folder: &str, name: &str) -> Self {
        Self::file(format!("{folder}/{name}"), data::text(&format!("scripts/{name}"))).executable()
    }

    pub(crate) fn copy(path: impl Into<PathBuf>, source: PathBuf) -> Self {
        Self::new(path, Kind::File(Content::Copy(source)))
    }

    pub(crate) fn pinned(path: impl Into<PathBuf>, source: PathBuf, digest: Digest) -> Self {
        Self::new(path, Kind::File(Content::Pinned(source, digest)))
    }

    pub(crate) fn link(path: impl Into<PathBuf>, target: impl Into<PathBuf>) -> Self {
        Self::new(path, Kind::Link(target.into()))
    }

    /// A copy of this entry that holds its file's bytes in place of a path on the host.
    pub(crate) fn read_in(&self) -> Result<Self> {
        let Kind::File(content) = &self.kind else { return Ok(self.clone()) };
        Ok(Self { kind: Kind::File(Content::Bytes(content.bytes()?)), ..self.clone() })
    }

    /// The digest of a file that kbake has made up, as opposed to one that it copies.
    pub(crate) fn digest_in_memory(&self) -> Option<Digest> {
        let Kind::File(Content::Bytes(bytes)) = &self.kind else { return None };
        Some(Digest::of(bytes))
    }

    /// A low estimate of the bytes that the entry takes on the disk.
    pub(crate) fn size(&self) -> u64 {
        match &self.kind {
            Kind::File(Content::Bytes(bytes)) => bytes.len() as u64,
            Kind::File(Content::Copy(source)) => source.metadata().map_or(0, |it| it.len()),
            Kind::File(Content::Pinned(source, _)) => size_without_holes(source).unwrap_or(0),
            _ => 0,
        }
    }

    pub(crate) fn executable(self) -> Self {
        Self { mode: Some(0o755), ..self }
    }
}

/// The length of a file, without each MiB of zeros, for which the disk has a hole.
fn size_without_holes(path: &Path) -> io::Result<u64> {
    let file = std::fs::File::open(path)?;
    let length = file.metadata()?.len();
    let parts = (0..length).step_by(MIB as usize).map(|start| start..length.min(start + MIB));
    parts.map(|part| Ok(if has_data(&file, &part)? { part.end - part.start } else { 0 })).sum()
}
