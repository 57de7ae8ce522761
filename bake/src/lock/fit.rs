//! Compares a lock with a request, and lists the differences.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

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
use crate::kubernetes::upstream::Programs;
use crate::kubernetes::{Spec, Version};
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
#[derive(Debug)]
pub struct LockMismatch(Vec<String>);

impl Display for LockMismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the lock does not fit the request:\n{}", self.0.join("\n"))
    }
}

impl std::error::Error for LockMismatch {}

/// Collects the lines of a [`LockMismatch`].
#[derive(Default)]
struct Differences(Vec<String>);

impl Differences {
    fn value<T: PartialEq + Display>(
        &mut self,
        name: &dyn Display,
        locked: Option<T>,
        asked: Option<T>,
    ) {
        if locked != asked {
            let [locked, asked] =
                [locked, asked].map(|it| it.map_or("none".into(), |it| it.to_string()));
            self.0.push(format!("{name}: the lock has {locked}, and the request has {asked}"));
        }
    }

    /// Adds a line for each name that only one side has, or whose content differs. `kind` starts
    /// it.
    fn files<K: Ord + Display, V: PartialEq>(
        &mut self,
        kind: &str,
        locked: &BTreeMap<K, V>,
        asked: &BTreeMap<K, V>,
    ) {
        let line =
            |name| format!("{kind}{name}: {}", how_it_differs(locked.get(name), asked.get(name)));
        self.0.extend(differing(locked, asked).map(line));
    }

    fn names<K: Ord + Display>(&mut self, kind: &str, [locked, asked]: [BTreeSet<K>; 2]) {
        let map = |names: BTreeSet<K>| names.into_iter().map(|name| (name, ())).collect();
        self.files(kind, &map(locked), &map(asked));
    }

    fn into_result(self) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        Err(LockMismatch(self.0))
            .hint(format!("give the settings and files that the lock was made with, or bake without {LOCK} to get a new one"))
            .invalid()
    }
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
        let (mut differences, locked) = (Differences::default(), &self.asked);
        differences.value(&DISTRO, Some(&locked.distro), Some(&asked.distro));
        differences.value(&"the architecture", Some(locked.architecture), Some(asked.architecture));
        differences.value(
            &SECURE_BOOT,
            Some(locked.features.secure_boot),
            Some(asked.features.secure_boot),
        );
        differences.value(&HARDEN, Some(locked.features.hardened), Some(asked.features.hardened));
        differences.value(
            &PROVIDER,
            Some(locked.features.providers),
            Some(asked.features.providers),
        );
        differences.value(&"the name", locked.name.as_ref(), asked.name.as_ref());
        differences.value(&NVIDIA, Some(locked.features.nvidia), Some(asked.features.nvidia));
        differences.value(&SIZE, Some(locked.size), Some(asked.size));
        differences.value(&CONTAINERD, locked.containerd.as_ref(), asked.containerd.as_ref());
        differences.value(&PAUSE_IMAGE, pause_image.and(Some(&self.pause_image)), pause_image);
        if !update {
            let packages = [locked, asked].map(|it| it.extra_packages.clone());
            differences.names(&format!("{PACKAGE} "), packages);
            differences.files(&format!("{DEB} "), &locked.debs, &asked.debs);
        }
        let [locked, asked] = [locked, asked].map(|it| named_for_users(it.inputs.clone()));
        for name in differing(&locked, &asked) {
            let (locked, asked) = (locked.get(name).copied(), asked.get(name).copied());
            let origin =
                locked.zip(asked).and_then(|(locked, asked)| describe_change(locked, asked));
            let origin = origin.map(|origin| format!(" ({origin})")).unwrap_or_default();
            differences.0.push(format!("{name}: {}{origin}", how_it_differs(locked, asked)));
        }
        differences.into_result()
    }

    pub(crate) fn check_programs(&self, programs: &Programs) -> Result<()> {
        let mut differences = Differences::default();
        differences.files("", &self.programs.0, &programs.0);
        differences.into_result()
    }

    /// Fails unless `references`, the images that the request would pull, are those that the lock
    /// pulled.
    pub(crate) fn check_pulls(&self, references: &[Reference]) -> Result<()> {
        let mut differences = Differences::default();
        differences.names(
            &format!("{PRELOAD} "),
            [self.pulled.keys().collect(), references.iter().collect()],
        );
        differences.into_result()
    }

    /// Fails if the request gives a preloaded image an additional name that the lock does not have.
    pub(crate) fn check_aliases<'a>(
        &self,
        aliases: impl Iterator<Item = &'a Reference>,
    ) -> Result<()> {
        let is_new = |alias: &&Reference| !self.images.iter().any(|archive| archive.has(alias));
        let mut differences = Differences::default();
        differences
            .names("the preloaded name ", [BTreeSet::new(), aliases.filter(is_new).collect()]);
        differences.into_result()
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
        let mut differences = Differences::default();
        differences.files("the preloaded image ", &by_name(locked), &by_name(images));
        differences.into_result()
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
        match spec {
            Some(spec) if !spec.admits(&self.version) => {
                let mut differences = Differences::default();
                differences.value(
                    &KUBERNETES,
                    Some(self.version.to_string()),
                    Some(spec.to_string()),
                );
                differences.into_result().map(|()| spec)
            }
            Some(Spec::Official(_)) | None => Ok(Spec::version(self.version.clone())),
            Some(spec) => Ok(spec),
        }
    }

    pub(crate) fn check(&self, found: &Self) -> Result<()> {
        let mut differences = Differences::default();
        differences.value::<&Version>(&KUBERNETES, Some(&self.version), Some(&found.version));
        if differences.0.is_empty() {
            differences.files("Kubernetes' ", &self.files(), &found.files());
        }
        differences.into_result()
    }

    fn files(&self) -> BTreeMap<&str, Digest> {
        let binaries = self.binaries.iter().map(|(name, blob)| (name.as_str(), blob.digest));
        let source = self.source.map(|blob| ("source", blob.digest));
        binaries.chain(source).chain([("licences", self.licences)]).collect()
    }
}
