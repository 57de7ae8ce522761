//! What `kbake.lock` holds.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use kbake_common::architecture::Architecture;
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::image::Features;
use kbake_common::reference::Reference;
use kbake_common::{small_file, stored};
use serde::{Deserialize, Serialize};

use super::{DiskSize, digests};
use crate::cache::Blob;
use crate::data;
use crate::debian::{Pinned, Selection};
use crate::image_archive::Archive;
use crate::kubernetes::runtime::Runtime;
use crate::kubernetes::upstream::Programs;
use crate::kubernetes::{Documents, Release, Version};
use crate::setting_names::LOCK;

/// All that went into an image. With the same kbake, the same lock gives the same bytes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Lock {
    pub(crate) format: data::Format,
    pub(crate) kbake: String,
    #[serde(flatten)]
    pub(crate) asked: Asked,
    pub(crate) kubernetes: Kubernetes,
    /// The runtime's programs that no package supplies.
    pub(crate) programs: Programs,
    pub(crate) pause_image: Reference,
    /// The digest that each registry gave for a name.
    pub(crate) pulled: BTreeMap<Reference, Digest>,
    /// Those from files, and then those of `pulled`, in its order.
    pub(crate) images: Vec<Archive>,
    #[serde(flatten)]
    pub(crate) resolved: Resolved,
}

/// The part of a request that is known before anything is downloaded. It holds no path.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Asked {
    pub(crate) distro: String,
    pub(crate) architecture: Architecture,
    #[serde(flatten)]
    pub(crate) features: Features,
    pub(crate) size: DiskSize,
    /// `distro`, a version, or `tarball`.
    pub(crate) containerd: Option<String>,
    pub(crate) extra_packages: BTreeSet<String>,
    /// By package name.
    pub(crate) debs: BTreeMap<String, Digest>,
    /// The recipe, overlays, scripts and the like.
    pub(crate) inputs: BTreeMap<String, Digest>,
}

/// Stands for any tarball as the choice of containerd. Its programs are pinned by hash.
pub(crate) const TARBALL: &str = "tarball";

/// All that the archives had a say in, pinned.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Resolved {
    /// The image's own.
    pub(crate) time: Timestamp,
    /// That of the newest `Release`, under which a snapshot archive has the packages.
    pub(crate) released: Option<Timestamp>,
    pub(crate) runtime: Runtime,
    pub(crate) apt_sources: Vec<AptSource>,
    pub(crate) packages: Selection,
    pub(crate) tools: Vec<Pinned>,
}

/// A repository as the image's own apt gets it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct AptSource {
    pub(crate) name: String,
    /// The key, unless the distro's keyring package has it.
    #[serde(with = "hex")]
    pub(crate) key: Vec<u8>,
}

/// The files of a release that an image takes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Kubernetes {
    pub(crate) version: Version,
    pub(crate) binaries: BTreeMap<String, Blob>,
    pub(crate) source: Option<Blob>,
    /// Of all the licence files together, as there are hundreds.
    pub(crate) licences: Digest,
}

impl Kubernetes {
    pub(crate) fn of(release: &Release, documents: &Documents) -> Self {
        Self {
            version: release.version.clone(),
            binaries: release.contents.binaries.clone(),
            source: documents.source,
            licences: digests::of_licences(&documents.licences),
        }
    }
}

impl Lock {
    /// The file's name in an image's folder.
    pub const FILE: &str = "kbake.lock";

    /// Reads a lock file, or the one in an image's folder.
    pub fn load(path: &Path) -> Result<Self> {
        let path = if path.is_dir() { &path.join(Self::FILE) } else { path };
        let bytes = small_file::read(path).hint("name the kbake.lock that a bake wrote");
        Self::parse(&bytes.invalid()?, path)
    }

    /// Parses the `bytes` of the lock at `path`.
    pub fn parse(bytes: &[u8], path: &Path) -> Result<Self> {
        let remedy = format!("restore it, or bake without {LOCK} to get a new one");
        stored::parse(bytes, path.display(), data::Format.into(), &remedy)
    }

    /// The archive that was made of the pulled image `name`, and that image's digest.
    pub(crate) fn pull_of(&self, name: &Reference) -> Option<(&Archive, Digest)> {
        let mut pulls = self.images.iter().rev().zip(self.pulled.iter().rev());
        pulls
            .find(|(_, (pulled, _))| *pulled == name)
            .map(|(archive, (_, digest))| (archive, *digest))
    }

    /// Names the lock's content, however its file is laid out.
    pub fn digest(&self) -> Digest {
        digests::of(self)
    }

    /// What the disk's ids derive from. When the archives had the packages makes no other image.
    pub(crate) fn seed(&self) -> Digest {
        let mut image = self.clone();
        image.resolved.released = None;
        image.digest()
    }

    /// The version of Kubernetes, with its `v`.
    pub fn kubernetes(&self) -> String {
        self.kubernetes.version.to_string()
    }

    /// The image's own time.
    pub fn time(&self) -> Timestamp {
        self.resolved.time
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_str, to_value};

    use super::*;

    /// A real lock, cut down to one entry of each kind. It is never rewritten.
    const FORMAT_1: &str = include_str!("format-1.lock");

    #[test]
    fn a_lock_of_format_1_opens_whole_however_an_editor_saved_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for text in [FORMAT_1.to_owned(), format!("\u{feff}{}", FORMAT_1.replace('\n', "\r\n"))] {
            fs_err::write(file.path(), text).unwrap();
            let lock = Lock::load(file.path()).unwrap();
            assert_eq!(to_value(&lock).unwrap(), from_str::<Value>(FORMAT_1).unwrap());
            assert_eq!(lock.request().packages, ["libcap2-bin", "lvm2"]);
        }
    }
}
