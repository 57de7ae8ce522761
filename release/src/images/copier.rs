//! Sends an image's blobs, then its manifests from the leaves up, so that a tag never names an incomplete image.

use std::collections::HashMap;

use anyhow::{Context, Result};
use futures_util::future::{try_join, try_join_all};
use kbake_common::digest::Digest;
use kbake_common::oci::Descriptor;
use kbake_common::reference::Reference;
use kbake_common::retry::Fault;
use kbake_common::transfers::Transfers;
use tokio::sync::Mutex;

use super::download::{download, is_intact};
use super::location::Location;
use super::manifest_tree::ManifestTree;
use crate::net::Meter;
use crate::registry::Repository;

/// Whether `target`, which lists `image`, has all of its blobs. A registry ensures that itself.
pub(super) async fn is_complete(
    transfers: &Transfers,
    target: &Location,
    image: &ManifestTree,
) -> Result<bool> {
    let Location::Archive(layout, _) = target else { return Ok(true) };
    let check = || async {
        for part in image.with_descendants() {
            for blob in part.own_blobs().into_iter().chain([&part.descriptor]) {
                if !is_intact(layout, blob).await? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    };
    // `retry` takes one of the run's job slots, which limits how many blobs are read at once.
    transfers.retry(check).await
}

/// The registry's host, or nothing for an archive. Each of these needs a blob sent only once.
fn blob_store(target: &Location) -> &str {
    match target {
        Location::Registry(repository) => repository.registry(),
        Location::Archive(..) => "",
    }
}

/// An image that a target lacks.
pub(super) struct Delivery {
    pub(super) image: ManifestTree,
    /// The tag or digest to store it under in a registry.
    pub(super) version: String,
    /// The name to list it under in an archive.
    pub(super) name: Reference,
}

/// Copies a set of images that may share blobs.
pub(super) struct Copier<'a> {
    transfers: &'a Transfers,
    meter: Meter,
    /// For each store and blob, the repository that has it. An entry is locked while its blob is
    /// sent, so that other repositories wait and then mount the blob.
    holders: HashMap<(&'a str, Digest), Mutex<Option<String>>>,
    /// The images that have arrived in an archive, with the names that they are to have there.
    archived: Mutex<Vec<(Reference, Descriptor)>>,
}

impl<'a> Copier<'a> {
    /// Starts a progress bar for `copies`, which must include every image that will be copied.
    pub(super) fn new(
        transfers: &'a Transfers,
        label: &str,
        copies: impl IntoIterator<Item = (&'a ManifestTree, &'a Location)>,
    ) -> Self {
        let mut sizes = HashMap::new();
        for (image, target) in copies {
            sizes.extend(
                image.all_blobs().iter().map(|blob| ((blob_store(target), blob.digest), blob.size)),
            );
        }
        let total = sizes.values().fold(0, |total, &size| size.saturating_add(total));
        let holders = sizes.into_keys().map(|key| (key, Mutex::default())).collect();
        let meter = Meter::new(transfers.progress(), label, total);
        Self { transfers, meter, holders, archived: Mutex::default() }
    }

    /// Copies an image. A registry gets its name at once, and an archive by [`Self::into_archived`].
    pub(super) async fn deliver(
        &self,
        source: &Location,
        Delivery { image, version, name }: &Delivery,
        target: &'a Location,
    ) -> Result<()> {
        self.copy(source, image, target, version).await?;
        if !target.is_registry() {
            self.archived.lock().await.push((name.clone(), image.descriptor.clone()));
        }
        Ok(())
    }

    /// The names to add to the archive's index, which is written once for all of them.
    pub(super) fn into_archived(self) -> Vec<(Reference, Descriptor)> {
        self.archived.into_inner()
    }

    /// Copies `image`. In a registry it ends up under `version`, a tag or its digest.
    pub(super) async fn copy(
        &self,
        source: &Location,
        image: &ManifestTree,
        target: &'a Location,
        version: &str,
    ) -> Result<()> {
        let children = image.children.iter().map(async |child| {
            Box::pin(self.copy(source, child, target, &child.descriptor.digest.to_string())).await
        });
        let blobs = image.own_blobs().into_iter().map(async |blob| {
            let copied = self.copy_blob(source, blob, target).await;
            copied.with_context(|| format!("cannot copy the blob {}", blob.digest))
        });
        try_join(try_join_all(children), try_join_all(blobs)).await?;

        let ManifestTree { descriptor, bytes, .. } = image;
        match target {
            Location::Registry(to) => {
                let put = || to.put_manifest(version, descriptor, bytes.clone());
                self.transfers.retry(put).await.context("cannot store the manifest")
            }
            Location::Archive(layout, _) => {
                layout.add(&descriptor.media_type, &bytes[..]).map(drop)
            }
        }
    }

    async fn copy_blob(
        &self,
        source: &Location,
        blob: &Descriptor,
        target: &'a Location,
    ) -> Result<()> {
        let mut holder = self.holders[&(blob_store(target), blob.digest)].lock().await;
        match (target, holder.clone()) {
            (Location::Archive(..), Some(_)) => {}
            (Location::Archive(layout, _), None) => {
                download(self.transfers, source, blob, layout, &self.meter).await?;
                *holder = Some(String::new());
            }
            (Location::Registry(to), Some(from)) if from == to.name() => {}
            (Location::Registry(to), Some(from)) => {
                drop(holder);
                self.transfers.retry(|| self.push_blob(source, blob, to, Some(&from))).await?;
            }
            (Location::Registry(to), None) => {
                let from = match source {
                    Location::Registry(from) if from.registry() == to.registry() => {
                        Some(from.name())
                    }
                    _ => None,
                };
                self.transfers.retry(|| self.push_blob(source, blob, to, from)).await?;
                self.meter.advance(blob.size);
                *holder = Some(to.name().to_owned());
            }
        }
        Ok(())
    }

    async fn push_blob(
        &self,
        source: &Location,
        blob: &Descriptor,
        to: &Repository,
        mount_from: Option<&str>,
    ) -> Result<(), Fault> {
        // This also finds a blob that an earlier attempt sent, although its reply was lost.
        if to.has_blob(blob).await? {
            return Ok(());
        }
        let Some(address) = to.begin_blob(blob.digest, mount_from).await? else { return Ok(()) };
        let (damage, tally) = (source.damage(blob), self.meter.tally());
        let content = source.open(blob, 0).await?.checked(blob.digest, || damage).counted(&tally);
        to.finish_blob(address, blob, content).await
    }
}
