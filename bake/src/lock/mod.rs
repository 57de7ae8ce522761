//! `kbake.lock`: every input of one image, by version and hash.

mod fit;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::image::Architecture;
use kbake_common::reference::Reference;
use kbake_common::size::Size;
use kbake_common::stored;
use serde::{Deserialize, Serialize};

pub(crate) use self::fit::changes;
pub use self::fit::{Change, Misfit};
use crate::data;
use crate::fetch::{Blob, fingerprint};
use crate::kubernetes::upstream::Programs;
use crate::kubernetes::{Documents, Release, Version};
use crate::preload::Archive;
use crate::request::{Request, Source};
use crate::resolve::Resolved;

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
    pub(crate) size: u64,
    /// `distro`, a version, or `tarball`.
    pub(crate) containerd: Option<String>,
    pub(crate) extra_packages: BTreeSet<String>,
    /// By package name.
    pub(crate) debs: BTreeMap<String, Digest>,
    /// The recipe, overlays, scripts and the like.
    pub(crate) inputs: BTreeMap<String, Digest>,
}

/// The inputs that change with kbake itself.
pub(crate) const RECIPE: &str = "the recipe";
pub(crate) const BUILT_IN: &str = "the built-in overlays and scripts";
/// Stands for any tarball as the value of `--containerd`. Its programs are pinned by hash.
pub(crate) const TARBALL: &str = "tarball";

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
            licences: fingerprint(&documents.licences),
        }
    }
}

impl Lock {
    /// The file's name in an image's folder.
    pub const FILE: &str = "kbake.lock";

    /// Reads a lock file, or the one in an image's folder.
    pub fn load(path: &Path) -> Result<Self> {
        let path = if path.is_dir() { &path.join(Self::FILE) } else { path };
        let text = data::read_text(path).hint("name the kbake.lock that a bake wrote")?;
        let remedy = "restore it, or bake without --lock to get a new one";
        stored::parse(text.as_bytes(), path.display(), data::Format.into(), remedy)
    }

    /// A request for the image again. The caller adds what only files can supply, such as overlays.
    pub fn request(self) -> Request {
        let Asked { distro, size, containerd, extra_packages, .. } = self.asked.clone();
        Request {
            distro,
            size: Size(size),
            source: if self.kubernetes.source.is_some() { Source::Release } else { Source::None },
            containerd: containerd.filter(|choice| choice != TARBALL),
            packages: extra_packages.into_iter().collect(),
            preload: self.pulled.keys().map(Reference::to_string).collect(),
            lock: Some(self),
            ..Request::default()
        }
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
        fingerprint(self)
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
