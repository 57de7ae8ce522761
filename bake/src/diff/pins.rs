//! Turns a lock into lists of facts and packages, so that two locks can be compared like two images.

use std::collections::BTreeMap;

use crate::debian::Selection;
use crate::hyperkube::HyperkubeLock;
use crate::lock::{Kubernetes, Lock, named_for_users};

pub(super) struct Pins {
    pub(super) facts: BTreeMap<String, String>,
    /// The version of each package, by name.
    pub(super) packages: BTreeMap<String, String>,
}

impl Pins {
    pub(super) fn of_node(lock: &Lock) -> Self {
        let (asked, runtime) = (&lock.asked, &lock.resolved.runtime);
        let mut pins = Self::new(&lock.kubernetes, &lock.resolved.packages);
        pins.facts.extend([
            ("architecture".to_owned(), asked.architecture.to_string()),
            ("secure boot".to_owned(), asked.features.secure_boot.to_string()),
            ("hardened".to_owned(), asked.features.hardened.to_string()),
            ("nvidia".to_owned(), asked.features.nvidia.to_string()),
            ("providers".to_owned(), asked.features.providers.to_string()),
            ("distro".to_owned(), asked.distro.clone()),
            ("runtime".to_owned(), format!("{} {}", runtime.engine, runtime.version_text())),
            ("size".to_owned(), asked.size.to_string()),
        ]);
        pins.facts.extend(asked.name.clone().map(|name| ("name".to_owned(), name)));
        let inputs = named_for_users(asked.inputs.clone()).into_iter();
        let debs = asked.debs.iter().map(|(name, digest)| (format!("deb {name}"), *digest));
        pins.facts.extend(inputs.chain(debs).map(|(name, digest)| (name, digest.to_string())));
        for archive in &lock.images {
            for image in &archive.images {
                let digest = image.digest.unwrap_or(archive.blob.digest).to_string();
                pins.facts.extend(image.names.first().map(|it| (format!("preload {it}"), digest)));
            }
        }
        pins
    }

    pub(super) fn of_hyperkube(lock: &HyperkubeLock) -> Self {
        Self::new(&lock.kubernetes, &lock.packages)
    }

    fn new(kubernetes: &Kubernetes, packages: &Selection) -> Self {
        // Compare the programs' digests too: two builds of Kubernetes can have the same version.
        let programs =
            kubernetes.binaries.iter().map(|(it, blob)| (it.clone(), blob.digest.to_string()));
        let version = ("kubernetes".to_owned(), kubernetes.version.to_string());
        Self { facts: programs.chain([version]).collect(), packages: packages.versions() }
    }
}
