//! The software bill of materials (SBOM) of a node image, and of a hyperkube image.

use anyhow::Result;
use jiff::Timestamp;
use kbake_common::digest::Digest;
use kbake_common::fail;
use kbake_common::image::Image;
use kbake_common::reference::Reference;
use serde_json::Value;

use super::distro::Distro;
use super::programs::{self, Program};
use super::spdx::{Document, IMAGE, Package, encode};
use crate::debian::Selection;
use crate::formats::raw;
use crate::image_archive::{Archive, Named, untagged};
use crate::lock::{Kubernetes, Lock};
use crate::sandbox::PublicDigests;
use crate::software::{Software, dpkg};

/// What has been read from an image's tree.
pub(crate) struct Contents {
    pub(crate) distro: Distro,
    pub(crate) software: Software,
}

impl Contents {
    /// The SBOM of a node. `own_files` are the files that overlays and scripts wrote.
    pub(super) fn node_sbom(
        &self,
        image: &Image,
        lock: &Lock,
        own_files: &PublicDigests,
    ) -> Result<Value> {
        if self.software.packages.is_empty() {
            fail!("an overlay or a script has removed {}", dpkg::STATUS;
                "keep that file: without it, every scanner would pass the image as clean");
        }
        let subject = Package {
            name: format!("{}-{}-{}", lock.name(), lock.kubernetes(), image.architecture),
            purpose: "OPERATING_SYSTEM",
            file_name: Some(raw::FILE),
            source_info: Some(format!("baked from the lock with the id {}", lock.seed())),
            ..Package::default()
        };
        let mut known = Program::of_kubernetes(&lock.kubernetes);
        known.extend(Program::of_runtime(lock));
        let mut sbom = Document::new(subject, image.disk.digest);
        self.add_to(&mut sbom, &lock.resolved.packages, &known);

        let mut others = vec![programs::kernel(&image.kernel)];
        others.extend(programs::kubernetes_source(&lock.kubernetes));
        for archive in &lock.images {
            others.extend(archive.images.iter().filter_map(|image| container(archive, image)));
        }
        others.extend(own_files.iter().map(|(path, digest)| own_file(path, *digest)));
        for package in others {
            sbom.add_to(IMAGE, package);
        }
        Ok(sbom.render(lock.time(), &self.distro.licences.unlisted))
    }

    /// The SBOM of the container image `name`, whose manifest has `digest`.
    pub(crate) fn container_sbom(
        &self,
        name: &str,
        digest: Digest,
        created: Timestamp,
        kubernetes: &Kubernetes,
        locked: &Selection,
    ) -> Value {
        let subject = Package::new(name, &kubernetes.version.to_string(), "CONTAINER");
        let mut sbom = Document::new(subject, digest);
        self.add_to(&mut sbom, locked, &Program::of_kubernetes(kubernetes));
        sbom.render(created, &self.distro.licences.unlisted)
    }

    fn add_to(&self, sbom: &mut Document, locked: &Selection, known: &[Program]) {
        self.distro.add_to(sbom, &self.software.packages, locked);
        // These belong to the image: trivy takes everything below the distro for a Debian package.
        let found = programs::found_in(&self.software, known);
        let present = known.iter().filter(|program| program.is_in(&self.software));
        for package in present.map(Program::entry).chain(found) {
            sbom.add_to(IMAGE, package);
        }
    }
}

/// Lists a file as an SPDX package, because an entry under `files` would need a SHA-1.
///
/// A private file has no `digest`, as anyone could test guesses at its content against that.
fn own_file(path: &str, digest: Option<Digest>) -> Package {
    let source_info = Some("written by an overlay or a script".to_owned());
    Package { name: path.to_owned(), purpose: "FILE", digest, source_info, ..Package::default() }
}

fn container(archive: &Archive, image: &Named) -> Option<Package> {
    let reference: Reference = image.names.first()?.parse().ok()?;
    let place = untagged(&reference);
    let name = encode(reference.repository().rsplit('/').next()?);
    // A Docker archive has no manifest, and so no digest that a registry would know.
    let at_digest = image.digest.map(|digest| format!("@{digest}")).unwrap_or_default();
    let tag = reference.tag().map(|tag| format!("&tag={tag}")).unwrap_or_default();
    let version = reference.tag().map_or_else(|| reference.version(), str::to_owned);
    Some(Package {
        purl: Some(format!("pkg:oci/{name}{at_digest}?repository_url={}{tag}", encode(&place))),
        digest: Some(image.digest.unwrap_or(archive.blob.digest)),
        ..Package::new(&place, &version, "CONTAINER")
    })
}
