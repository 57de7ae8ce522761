//! Finds the signatures, attestations and SBOMs of an image that its copy lacks.
//!
//! They are attached in two ways. An OCI *referrer* names its subject, and is listed by the
//! registry or else in an index under the tag `sha256-HEX`. cosign's older form is an image under
//! the tag `sha256-HEX.sig`. A layout holds both under those tags.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use kbake_common::digest::Digest;
use kbake_common::oci::{self, Descriptor};
use kbake_common::reference::Reference;
use kbake_common::transfers::Transfers;
use serde::Deserialize;
use serde_json::{Value, json};

use super::copier::{Delivery, Target};
use super::route::Route;
use super::source::{Image, Source};

const COSIGN_SUFFIXES: [&str; 3] = [".sig", ".att", ".sbom"];
const MOST_SUBJECTS: usize = 2000;

pub(super) struct Referrers<'a> {
    transfers: &'a Transfers,
    route: &'a Route,
    source: &'a Source,
    target: &'a Target,
    /// The digests whose referrers are yet to be looked for. A referrer can have its own.
    pending: Vec<Digest>,
    copies: Vec<Delivery>,
}

/// What refers to one subject, at one end.
struct Listing {
    /// As plain JSON, so that their types and annotations stay.
    entries: Vec<Value>,
    /// Whether the registry keeps the list itself.
    is_automatic: bool,
}

impl<'a> Referrers<'a> {
    pub(super) fn new(
        transfers: &'a Transfers,
        route: &'a Route,
        source: &'a Source,
        target: &'a Target,
    ) -> Self {
        Self { transfers, route, source, target, pending: Vec::new(), copies: Vec::new() }
    }

    pub(super) async fn lacking(mut self, image: &Image) -> Result<Vec<Delivery>> {
        self.pending.extend(image.with_descendants().iter().map(|it| it.descriptor.digest));
        let mut seen = HashSet::new();
        while let Some(subject) = self.pending.pop() {
            if !seen.insert(subject) {
                continue;
            }
            ensure!(seen.len() <= MOST_SUBJECTS, "they pass the limit of {MOST_SUBJECTS}");
            self.add_referrers(subject).await?;
            for suffix in COSIGN_SUFFIXES {
                self.add_tagged(&format!("sha256-{}{suffix}", subject.hex())).await?;
            }
        }
        Ok(self.copies)
    }

    async fn add_referrers(&mut self, subject: Digest) -> Result<()> {
        let (tag, to) = (format!("sha256-{}", subject.hex()), &self.route.destination);
        let wanted = self.list(self.source, &self.route.source, subject, &tag).await?;
        if wanted.entries.is_empty() {
            return Ok(());
        }
        let mut there = self.list(&self.target.as_source(), to, subject, &tag).await?;
        let mut lacking = Vec::new();
        for entry in wanted.entries {
            let descriptor = Descriptor::deserialize(&entry).context("their list is malformed")?;
            let image = self.source.load_entry(self.transfers, &descriptor, None).await?;
            self.pending.push(descriptor.digest);
            if !there.entries.iter().any(|listed| listed["digest"] == entry["digest"]) {
                there.entries.push(entry);
            } else if self.target.holds(self.transfers, &image).await? {
                continue;
            }
            lacking.push(image);
        }

        let name = tagged(to, &tag)?;
        if there.is_automatic {
            for image in lacking {
                let version = image.descriptor.digest.to_string();
                self.copies.push(Delivery { image, version, name: name.clone() });
            }
        } else if !lacking.is_empty() {
            // What was attached at the destination alone stays listed.
            let index =
                json!({ "schemaVersion": 2, "mediaType": oci::INDEX, "manifests": there.entries });
            let image = Image::new(index.to_string().into(), lacking)?;
            self.copies.push(Delivery { image, version: tag, name });
        }
        Ok(())
    }

    async fn list(
        &self,
        end: &Source,
        name: &Reference,
        subject: Digest,
        tag: &str,
    ) -> Result<Listing> {
        #[derive(Deserialize)]
        struct Page {
            manifests: Option<Vec<Value>>,
        }

        let answered = match end {
            Source::Registry(repository) => {
                self.transfers.retry(|| repository.referrers(subject)).await?
            }
            Source::Layout(_) => None,
        };
        let is_automatic = answered.is_some();
        let pages = match answered {
            Some(pages) => pages,
            None => Vec::from_iter(end.read_if_there(self.transfers, &tagged(name, tag)?).await?),
        };
        let mut entries = Vec::new();
        for page in pages {
            let page: Page = serde_json::from_slice(&page).context("their list is malformed")?;
            entries.extend(page.manifests.unwrap_or_default());
        }
        Ok(Listing { entries, is_automatic })
    }

    async fn add_tagged(&mut self, tag: &str) -> Result<()> {
        let [from, name] = [&self.route.source, &self.route.destination].map(|it| tagged(it, tag));
        let (from, name) = (from?, name?);
        let Some(bytes) = self.source.read_if_there(self.transfers, &from).await? else {
            return Ok(());
        };
        let image = self.source.load_tree(self.transfers, bytes, None).await?;
        self.pending.push(image.descriptor.digest);

        let there = self.target.as_source().read_if_there(self.transfers, &name).await?;
        let image = match &there {
            // An image has one SBOM, which a newer one replaces.
            Some(there) if !tag.ends_with(".sbom") => merge_signatures(image, there)?,
            _ => image,
        };
        if there.as_ref() != Some(&image.bytes)
            || !self.target.holds(self.transfers, &image).await?
        {
            self.copies.push(Delivery { image, version: tag.to_owned(), name });
        }
        Ok(())
    }
}

/// `source` with the signatures that only the manifest `there` has. Each is a layer's annotation.
fn merge_signatures(source: Image, there: &Bytes) -> Result<Image> {
    let layers = |manifest: &Value| manifest["layers"].as_array().cloned().unwrap_or_default();
    let mut manifest: Value = serde_json::from_slice(there)?;
    let (mut all, wanted) = (layers(&manifest), layers(&serde_json::from_slice(&source.bytes)?));
    if all.iter().all(|layer| wanted.contains(layer)) {
        return Ok(source);
    }
    let lacking = Vec::from_iter(wanted.into_iter().filter(|layer| !all.contains(layer)));
    if lacking.is_empty() {
        return Image::new(there.clone(), Vec::new());
    }
    all.extend(lacking);
    manifest["layers"] = all.into();
    Image::new(manifest.to_string().into(), Vec::new())
}

/// `tag` in the repository of `image`.
fn tagged(image: &Reference, tag: &str) -> Result<Reference> {
    format!("{}/{}:{tag}", image.registry(), image.repository()).parse()
}
