//! Finds the signatures, attestations and SBOMs of an image that its copy lacks.
//!
//! They are attached in two ways. An OCI *referrer* names its *subject*, and is listed by the
//! registry or else in an index under the tag `sha256-HEX`. cosign's older form is an image under
//! the tag `sha256-HEX.sig`. An archive holds both under those tags.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::future::{try_join, try_join_all};
use kbake_common::digest::Digest;
use kbake_common::oci;
use kbake_common::reference::Reference;
use kbake_common::transfers::Transfers;
use oci_distribution::manifest::{ImageIndexEntry, OciDescriptor, OciImageIndex, OciImageManifest};
use serde::Deserialize;

use super::copier::{Delivery, is_complete};
use super::location::Location;
use super::manifest_tree::ManifestTree;
use super::route::Route;
use crate::setting_names::{FORCE, REFERRERS};

const COSIGN_SUFFIXES: [&str; 3] = [".sig", ".att", ".sbom"];
const MAX_SUBJECTS: usize = 2000;

/// The remedy when an image can be copied and its referrers cannot.
pub(super) fn how_to_skip() -> String {
    format!("{REFERRERS}=false copies the image without them")
}

/// The referrers of one route's image, at both of its ends.
pub(super) struct Referrers<'a> {
    pub(super) transfers: &'a Transfers,
    pub(super) route: &'a Route,
    pub(super) source: &'a Location,
    pub(super) target: &'a Location,
    /// Whether to replace an SBOM that did not come from the source.
    pub(super) force: bool,
}

/// What is attached to one subject at the source in one of the ways.
#[derive(Default)]
struct Attached {
    digests: Vec<Digest>,
    /// What the target needs in order to have all of them.
    deliveries: Vec<Delivery>,
}

/// The referrers of one subject, at one end.
pub(super) struct Listing {
    pub(super) entries: Vec<ImageIndexEntry>,
    /// Whether the registry keeps the list itself, so that no tag is needed.
    is_automatic: bool,
}

impl Referrers<'_> {
    /// What the target lacks of all that is attached to `image`, to its platforms, and to those
    /// attachments in turn.
    pub(super) async fn missing(&self, image: &ManifestTree) -> Result<Vec<Delivery>> {
        let mut subjects: Vec<_> =
            image.with_descendants().iter().map(|part| part.descriptor.digest).collect();
        let mut seen = HashSet::new();
        let mut deliveries = Vec::new();
        while !subjects.is_empty() {
            subjects.retain(|&subject| seen.insert(subject));
            ensure!(seen.len() <= MAX_SUBJECTS, "it has more than the limit of {MAX_SUBJECTS}");
            let found =
                try_join_all(subjects.drain(..).map(|subject| self.attached_to(subject))).await?;
            for attached in found.into_iter().flatten() {
                subjects.extend(attached.digests);
                deliveries.extend(attached.deliveries);
            }
        }
        Ok(deliveries)
    }

    /// Whether the source has anything attached to `subject`.
    pub(super) async fn exist_for(&self, subject: Digest) -> Result<bool> {
        Ok(self.attached_to(subject).await?.iter().any(|attached| !attached.digests.is_empty()))
    }

    async fn attached_to(&self, subject: Digest) -> Result<Vec<Attached>> {
        let tags = COSIGN_SUFFIXES.map(|suffix| self.under_cosign_tag(tag_for(subject) + suffix));
        let (listed, mut all) =
            try_join(self.listed_referrers(subject), try_join_all(tags)).await?;
        all.push(listed);
        Ok(all)
    }

    async fn listed_referrers(&self, subject: Digest) -> Result<Attached> {
        let mut attached = Attached::default();
        let wanted = list(self.source, &self.route.source, subject).await?.entries;
        if wanted.is_empty() {
            return Ok(attached);
        }
        let mut present = list(self.target, &self.route.destination, subject).await?;
        let mut missing = Vec::new();
        for entry in wanted {
            let digest = entry.digest.parse()?;
            attached.digests.push(digest);
            let is_listed = present.entries.iter().any(|listed| listed.digest == entry.digest);
            if is_listed && self.target.is_registry() {
                continue;
            }
            let image = self.source.load(digest).await?;
            if !is_listed || !is_complete(self.transfers, self.target, &image).await? {
                missing.push(image);
            }
            present.entries.extend((!is_listed).then_some(entry));
        }

        let name = self.route.destination.with_only_tag(&tag_for(subject));
        if present.is_automatic {
            for image in missing {
                let version = image.descriptor.digest.to_string();
                attached.deliveries.push(Delivery { image, version, name: name.clone() });
            }
        } else if !missing.is_empty() {
            // The new list keeps the referrers that only the destination has.
            let index = OciImageIndex {
                schema_version: 2,
                media_type: Some(oci::INDEX.to_owned()),
                manifests: present.entries,
                artifact_type: None,
                annotations: None,
            };
            let image = ManifestTree::new(serde_json::to_vec(&index)?.into(), missing)?;
            attached.deliveries.push(Delivery { image, version: name.version(), name });
        }
        Ok(attached)
    }

    async fn under_cosign_tag(&self, tag: String) -> Result<Attached> {
        let Self { transfers, route, source, target, force } = *self;
        let Some(digest) = source.resolve(&route.source.with_only_tag(&tag)).await? else {
            return Ok(Attached::default());
        };
        let mut attached = Attached { digests: vec![digest], deliveries: Vec::new() };
        let name = route.destination.with_only_tag(&tag);
        let present = target.resolve(&name).await?;
        if present == Some(digest) && target.is_registry() {
            return Ok(attached);
        }

        let mut image = source.load(digest).await?;
        match present {
            Some(old) if !tag.ends_with(".sbom") => {
                image = merge_signatures(image, target.read(old).await?)?;
            }
            // The tag holds a single SBOM, so there is no way to keep both.
            Some(old) if target.is_registry() && !force && !source.has_manifest(old).await? => {
                let note = format!(
                    "kept the SBOM {name}, which is not from the source; {FORCE} replaces it"
                );
                transfers.progress().warn(&note);
                return Ok(attached);
            }
            _ => {}
        }
        if present != Some(image.descriptor.digest)
            || !is_complete(transfers, target, &image).await?
        {
            attached.deliveries.push(Delivery { image, version: tag, name });
        }
        Ok(attached)
    }
}

/// Lists the referrers of `subject` in `location`, where the image is called `name`.
pub(super) async fn list(
    location: &Location,
    name: &Reference,
    subject: Digest,
) -> Result<Listing> {
    #[derive(Deserialize)]
    struct Page {
        manifests: Option<Vec<ImageIndexEntry>>,
    }

    let from_api = match location {
        Location::Registry(repository) => {
            repository.transfers().retry(|| repository.referrers(subject)).await?
        }
        Location::Archive(..) => None,
    };
    let is_automatic = from_api.is_some();
    let mut pages = from_api.unwrap_or_default();
    let tag = name.with_only_tag(&tag_for(subject));
    if !is_automatic && let Some(digest) = location.resolve(&tag).await? {
        pages.push(location.read(digest).await?);
    }
    let mut entries = Vec::new();
    for page in pages {
        let page: Page = serde_json::from_slice(&page).context("the list is malformed")?;
        entries.extend(page.manifests.unwrap_or_default());
    }
    Ok(Listing { entries, is_automatic })
}

/// The tag that stands in for the referrers API, and that cosign's tags start with.
pub(super) fn tag_for(subject: Digest) -> String {
    format!("sha256-{}", subject.hex())
}

/// A manifest with the signatures of both `source` and `present`. Each signature is one layer.
///
/// Where one of the two has them all, it is returned as it is, and so keeps its digest.
fn merge_signatures(source: ManifestTree, present: Bytes) -> Result<ManifestTree> {
    let parse = |bytes: &[u8]| {
        serde_json::from_slice::<OciImageManifest>(bytes)
            .context("a signature's manifest is malformed")
    };
    let has = |layers: &[OciDescriptor], layer: &OciDescriptor| {
        layers
            .iter()
            .any(|other| other.digest == layer.digest && other.annotations == layer.annotations)
    };
    let mut merged = parse(&present)?;
    let mut added = parse(&source.bytes)?.layers;
    if merged.layers.iter().all(|layer| has(&added, layer)) {
        return Ok(source);
    }
    added.retain(|layer| !has(&merged.layers, layer));
    if added.is_empty() {
        return ManifestTree::new(present, Vec::new());
    }
    merged.layers.extend(added);
    ManifestTree::new(serde_json::to_vec(&merged)?.into(), Vec::new())
}
