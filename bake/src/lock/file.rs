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

/// Every input of an image. With the same kbake, the same lock gives the same bytes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Lock {
    pub(crate) format: data::Format,
    pub(crate) kbake: String,
    #[serde(flatten)]
    pub(crate) asked: Requested,
    pub(crate) kubernetes: Kubernetes,
    /// The runtime's programs that no package supplies.
    pub(crate) programs: Programs,
    pub(crate) pause_image: Reference,
    /// The digest that each registry gave for a name.
    pub(crate) pulled: BTreeMap<Reference, Digest>,
    /// The preloaded images: first those from files, and then those of `pulled`, in its order.
    pub(crate) images: Vec<Archive>,
    #[serde(flatten)]
    pub(crate) resolved: Resolved,
}

/// The settings and file digests of a request, which are known before anything is downloaded.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Requested {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) name: Option<String>,
    pub(crate) distro: String,
    pub(crate) architecture: Architecture,
    #[serde(flatten)]
    pub(crate) features: Features,
    pub(crate) size: DiskSize,
    /// `distro`, a version, or `tarball`.
    pub(crate) containerd: Option<String>,
    pub(crate) extra_packages: BTreeSet<String>,
    /// The digest of each `.deb` file, by its package's name.
    pub(crate) debs: BTreeMap<String, Digest>,
    /// The digests of the recipe, overlays, scripts, certificates and registry settings.
    pub(crate) inputs: BTreeMap<String, Digest>,
}

/// What a lock records as `containerd` when that was a tarball. `programs` pins its contents.
pub(crate) const TARBALL: &str = "tarball";

/// Everything that was decided from the package archives.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Resolved {
    /// The image's timestamp.
    pub(crate) time: Timestamp,
    /// The date of the newest `Release` file, by which the packages are found in a snapshot
    /// archive.
    pub(crate) released: Option<Timestamp>,
    pub(crate) runtime: Runtime,
    pub(crate) apt_sources: Vec<AptSource>,
    pub(crate) packages: Selection,
    pub(crate) tools: Vec<Pinned>,
}

/// A repository that is listed in the image's apt sources.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct AptSource {
    pub(crate) name: String,
    /// Its signing key. This is empty if the distro's keyring package has the key.
    #[serde(with = "hex")]
    pub(crate) key: Vec<u8>,
}

/// The version of Kubernetes, and the digests of its files in the image.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Kubernetes {
    pub(crate) version: Version,
    pub(crate) binaries: BTreeMap<String, Blob>,
    pub(crate) source: Option<Blob>,
    /// One digest for all the licence files, as there are hundreds.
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

    /// A digest of the lock's content, which does not depend on how its file is formatted.
    pub fn digest(&self) -> Digest {
        digests::of(self)
    }

    /// The lock's id, from which the disk's UUIDs are derived. It leaves out `released`, so that a
    /// newer `Release` file with the same packages gives the same disk.
    pub(crate) fn seed(&self) -> Digest {
        let mut image = self.clone();
        image.resolved.released = None;
        image.digest()
    }

    /// The image's name, which is its distro's unless the user gave it one.
    pub(crate) fn name(&self) -> &str {
        self.asked.name.as_ref().unwrap_or(&self.asked.distro)
    }

    /// The version of Kubernetes, with its `v`.
    pub fn kubernetes(&self) -> String {
        self.kubernetes.version.to_string()
    }

    /// The image's timestamp, which is the date of the apt repositories or `SOURCE_DATE_EPOCH`,
    /// never the clock.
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
