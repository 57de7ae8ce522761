//! Compares a lock with a request, and lists the differences.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use anyhow::Result;
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::maps::differing;
use kbake_common::reference::Reference;
use serde::Serialize;

use super::digests::{CERTIFICATES, REGISTRIES};
use super::{Kubernetes, Lock, Requested};
use crate::cache::Blob;
use crate::debian::Selection;
use crate::image_archive::Archive;
use crate::kubernetes::Spec;
use crate::kubernetes::upstream::Programs;
use crate::setting_names::{
    CA_CERT, CONTAINERD, CREDENTIAL_PROVIDER, DEB, DISTRO, HARDEN, KUBERNETES, LOCK, NVIDIA,
    PACKAGE, PAUSE_IMAGE, PRELOAD, PROVIDER, REGISTRY_MIRROR, SECURE_BOOT, SIZE,
};

/// A package that an update adds, removes or replaces.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Change {
    /// The package's name.
    pub package: String,
    /// The version in the lock.
    pub from: Option<String>,
    /// The version now.
    pub to: Option<String>,
}

pub(crate) fn changes<'a>(old: &'a Selection, new: &'a Selection) -> Vec<Change> {
    // Compare digests as well as versions, as a user's package can be rebuilt with the same
    // version.
    let by_name = |selection: &'a Selection| -> BTreeMap<_, _> {
        selection.packages().map(|it| (&it.name, (&it.version, it.blob))).collect()
    };
    let (old, new) = (by_name(old), by_name(new));
    let change = |name: &&String| {
        let [from, to] = [&old, &new].map(|side| side.get(name).map(|it| it.0.to_string()));
        Change { package: name.to_string(), from, to }
    };
    differing(&old, &new).map(change).collect()
}

/// The error for a lock that does not match the request. It has a line for each difference.
#[derive(Debug, derive_more::Display, derive_more::Error)]
#[display("the lock does not fit the request:\n{}", _0.join("\n"))]
pub struct LockMismatch(#[error(not(source))] Vec<String>);

/// Fails with a [`LockMismatch`] if there are any `differences`.
fn require_none(differences: impl IntoIterator<Item = String>) -> Result<()> {
    let differences = Vec::from_iter(differences);
    if differences.is_empty() {
        return Ok(());
    }
    Err(LockMismatch(differences))
        .hint(format!("give the settings and files that the lock was made with, or bake without {LOCK} to get a new one"))
        .invalid()
}

/// The line for a setting that has one value in the lock and another in the request.
fn mismatch(name: impl Display, locked: impl Display, asked: impl Display) -> String {
    format!("{name}: the lock has {locked}, and the request has {asked}")
}

/// The line for the setting `name`, if its values differ. `None` is a setting that is not given.
fn compare<T: PartialEq + Display>(
    name: impl Display,
    locked: Option<T>,
    asked: Option<T>,
) -> Option<String> {
    let text = |value: Option<T>| value.map_or("none".into(), |it| it.to_string());
    (locked != asked).then(|| mismatch(name, text(locked), text(asked)))
}

/// A line for each name that only one side has, or whose content differs. `kind` starts it.
fn compare_files<K: Ord + Display, V: PartialEq>(
    kind: &str,
    locked: &BTreeMap<K, V>,
    asked: &BTreeMap<K, V>,
) -> Vec<String> {
    let line =
        |name| format!("{kind}{name}: {}", how_it_differs(locked.get(name), asked.get(name)));
    differing(locked, asked).map(line).collect()
}

/// A line for each name that only one side has. `kind` starts it.
fn compare_names<K: Ord + Display>(
    kind: &str,
    locked: &BTreeSet<K>,
    asked: &BTreeSet<K>,
) -> Vec<String> {
    let line =
        |name: &K| format!("{kind}{name}: {}", how_it_differs(locked.get(name), asked.get(name)));
    locked.symmetric_difference(asked).map(line).collect()
}

impl Lock {
    /// Fails with every difference between the lock and the request's settings and files.
    ///
    /// During an `update` of the packages, the request may name other packages. `describe_change`
    /// names the overlay or script that changed, given its digests in the lock and in the request.
    pub(crate) fn check_request(
        &self,
        asked: &Requested,
        pause_image: Option<&Reference>,
        update: bool,
        describe_change: &dyn Fn(Digest, Digest) -> Option<String>,
    ) -> Result<()> {
        let locked = &self.asked;
        let (old, new) = (locked.features, asked.features);
        let settings = [
            compare(DISTRO, Some(&locked.distro), Some(&asked.distro)),
            compare("the architecture", Some(locked.architecture), Some(asked.architecture)),
            compare(SECURE_BOOT, Some(old.secure_boot), Some(new.secure_boot)),
            compare(HARDEN, Some(old.hardened), Some(new.hardened)),
            compare(PROVIDER, Some(old.providers), Some(new.providers)),
            compare("the name", locked.name.as_ref(), asked.name.as_ref()),
            compare(NVIDIA, Some(old.nvidia), Some(new.nvidia)),
            compare(SIZE, Some(locked.size), Some(asked.size)),
            compare(CONTAINERD, locked.containerd.as_ref(), asked.containerd.as_ref()),
            compare(PAUSE_IMAGE, pause_image.and(Some(&self.pause_image)), pause_image),
        ];
        let mut differences = Vec::from_iter(settings.into_iter().flatten());
        if !update {
            let (old, new) = (&locked.extra_packages, &asked.extra_packages);
            differences.extend(compare_names(&format!("{PACKAGE} "), old, new));
            differences.extend(compare_files(&format!("{DEB} "), &locked.debs, &asked.debs));
        }
        let [locked, asked] = [locked, asked].map(|it| named_for_users(it.inputs.clone()));
        for name in differing(&locked, &asked) {
            let (locked, asked) = (locked.get(name).copied(), asked.get(name).copied());
            let origin =
                locked.zip(asked).and_then(|(locked, asked)| describe_change(locked, asked));
            let origin = origin.map(|origin| format!(" ({origin})")).unwrap_or_default();
            differences.push(format!("{name}: {}{origin}", how_it_differs(locked, asked)));
        }
        require_none(differences)
    }

    pub(crate) fn check_programs(&self, programs: &Programs) -> Result<()> {
        require_none(compare_files("", &self.programs.0, &programs.0))
    }

    /// Fails unless `references`, the images that the request would pull, are those that the lock
    /// pulled.
    pub(crate) fn check_pulls(&self, references: &[Reference]) -> Result<()> {
        let locked = BTreeSet::from_iter(self.pulled.keys());
        let asked = BTreeSet::from_iter(references);
        require_none(compare_names(&format!("{PRELOAD} "), &locked, &asked))
    }

    /// Fails if the request gives a preloaded image an additional name that the lock does not have.
    pub(crate) fn check_aliases<'a>(
        &self,
        aliases: impl Iterator<Item = &'a Reference>,
    ) -> Result<()> {
        let is_new = |alias: &&Reference| !self.images.iter().any(|archive| archive.has(alias));
        let new = BTreeSet::from_iter(aliases.filter(is_new));
        require_none(compare_names("the preloaded name ", &BTreeSet::new(), &new))
    }

    /// Fails unless `images` are the lock's preloaded images, apart from its last `not_pulled_yet`.
    pub(crate) fn check_images(&self, images: &[Archive], not_pulled_yet: usize) -> Result<()> {
        let by_name = |archives: &[Archive]| -> BTreeMap<String, (usize, Blob)> {
            let named = archives.iter().enumerate().flat_map(|(place, archive)| {
                let names = archive.images.iter().filter_map(|image| image.names.first());
                names.map(move |name| (name.clone(), (place, archive.blob)))
            });
            named.collect()
        };
        let locked = &self.images[..self.images.len().saturating_sub(not_pulled_yet)];
        require_none(compare_files("the preloaded image ", &by_name(locked), &by_name(images)))
    }
}

fn how_it_differs<T>(locked: Option<T>, asked: Option<T>) -> &'static str {
    match (locked, asked) {
        (Some(_), Some(_)) => "the content differs",
        (Some(_), None) => "only the lock has it",
        (None, _) => "only the request has it",
    }
}

/// Renames the two keys of a lock's `inputs` that are stored as flags, so that a message about
/// `kbake.toml` can spell them as its keys.
pub(crate) fn named_for_users(inputs: BTreeMap<String, Digest>) -> BTreeMap<String, Digest> {
    let name = |key: String| match &*key {
        CERTIFICATES => CA_CERT.to_string(),
        REGISTRIES => format!("{REGISTRY_MIRROR} and {CREDENTIAL_PROVIDER}"),
        _ => key,
    };
    inputs.into_iter().map(|(key, digest)| (name(key), digest)).collect()
}

impl Kubernetes {
    /// Decides where to get the locked release. A marker such as `stable` is replaced by the locked
    /// version, because it may name a newer one by now.
    pub(crate) fn pin(&self, spec: Option<Spec>) -> Result<Spec> {
        if let Some(spec) = spec.as_ref().filter(|spec| !spec.admits(&self.version)) {
            require_none([mismatch(KUBERNETES, &self.version, spec)])?;
        }
        match spec {
            Some(Spec::Official(_)) | None => Ok(Spec::version(self.version.clone())),
            Some(spec) => Ok(spec),
        }
    }

    pub(crate) fn check(&self, found: &Self) -> Result<()> {
        require_none(compare(KUBERNETES, Some(&self.version), Some(&found.version)))?;
        require_none(compare_files("Kubernetes' ", &self.files(), &found.files()))
    }

    fn files(&self) -> BTreeMap<&str, Digest> {
        let binaries = self.binaries.iter().map(|(name, blob)| (name.as_str(), blob.digest));
        let source = self.source.map(|blob| ("source", blob.digest));
        binaries.chain(source).chain([("licences", self.licences)]).collect()
    }
}
