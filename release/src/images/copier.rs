//! Sends an image's blobs, then its manifests from the leaves up, so that no name ever dangles.

use std::collections::HashMap;

use anyhow::{Context, Result};
use futures_util::future::{try_join, try_join_all};
use kbake_common::digest::Digest;
use kbake_common::oci::{Descriptor, Layout};
use kbake_common::reference::Reference;
use kbake_common::retry::Fault;
use kbake_common::transfers::Transfers;
use tokio::sync::Mutex;

use super::download::{download, is_intact};
use super::source::{Image, Source};
use crate::net::Meter;
use crate::registry::Repository;

pub(super) enum Target {
    Registry(Repository),
    Layout(Layout),
}

impl Target {
    /// The same place, to read from.
    pub(super) fn as_source(&self) -> Source {
        match self {
            Self::Registry(repository) => Source::Registry(repository.clone()),
            Self::Layout(layout) => Source::Layout(layout.clone()),
        }
    }

    /// Whether an `image` that is listed here is whole. A registry sees to that itself.
    pub(super) async fn holds(&self, transfers: &Transfers, image: &Image) -> Result<bool> {
        let Self::Layout(layout) = self else { return Ok(true) };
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
        // In a slot, so that the limit on jobs also bounds how many blobs are read from the disk.
        transfers.retry(check).await
    }

    /// Names the store within which a blob needs to be sent only once.
    fn store(&self) -> &str {
        match self {
            Self::Registry(repository) => repository.registry(),
            Self::Layout(_) => "",
        }
    }
}

/// An image that a target lacks.
pub(super) struct Delivery {
    pub(super) image: Image,
    /// The tag or digest to store it under in a registry.
    pub(super) version: String,
    /// What a layout is to call it.
    pub(super) name: Reference,
}

/// Copies a set of images that may share blobs.
pub(super) struct Copier<'a> {
    transfers: &'a Transfers,
    meter: Meter,
    /// The repository that has a blob. Locked while it is sent, so that the rest wait and mount it.
    holders: HashMap<(&'a str, Digest), Mutex<Option<String>>>,
}

impl<'a> Copier<'a> {
    /// Gets ready for `copies`, which are all that [`Self::copy`] may be asked for.
    pub(super) fn new(
        transfers: &'a Transfers,
        label: &str,
        copies: impl IntoIterator<Item = (&'a Image, &'a Target)>,
    ) -> Self {
        let mut sizes = HashMap::new();
        for (image, target) in copies {
            sizes.extend(image.all_blobs().iter().map(|it| ((target.store(), it.digest), it.size)));
        }
        let total = sizes.values().fold(0, |total, &size| size.saturating_add(total));
        let holders = sizes.into_keys().map(|key| (key, Mutex::default())).collect();
        Self { transfers, meter: Meter::new(transfers.progress(), label, total), holders }
    }

    pub(super) async fn deliver(
        &self,
        source: &Source,
        Delivery { image, version, name }: &Delivery,
        target: &'a Target,
    ) -> Result<()> {
        self.copy(source, image, target, version).await?;
        match target {
            Target::Layout(layout) => layout.set_name(name, &image.descriptor),
            Target::Registry(_) => Ok(()),
        }
    }

    /// Copies `image`. In a registry it ends up under `version`, a tag or its digest.
    pub(super) async fn copy(
        &self,
        source: &Source,
        image: &Image,
        target: &'a Target,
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

        let Image { descriptor, bytes, .. } = image;
        match target {
            Target::Registry(to) => {
                let put = || to.put_manifest(version, descriptor, bytes.clone());
                self.transfers.retry(put).await.context("cannot store the manifest")
            }
            Target::Layout(layout) => layout.add(&descriptor.media_type, &bytes[..]).map(drop),
        }
    }

    async fn copy_blob(
        &self,
        source: &Source,
        blob: &Descriptor,
        target: &'a Target,
    ) -> Result<()> {
        let mut holder = self.holders[&(target.store(), blob.digest)].lock().await;
        match (target, holder.clone()) {
            (Target::Layout(_), Some(_)) => {}
            (Target::Layout(layout), None) => {
                download(self.transfers, source, blob, layout, &self.meter).await?;
                *holder = Some(String::new());
            }
            (Target::Registry(to), Some(from)) if from == to.name() => {}
            (Target::Registry(to), Some(from)) => {
                drop(holder);
                self.transfers.retry(|| self.push_blob(source, blob, to, Some(&from))).await?;
            }
            (Target::Registry(to), None) => {
                let from = match source {
                    Source::Registry(from) if from.registry() == to.registry() => Some(from.name()),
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
        source: &Source,
        blob: &Descriptor,
        to: &Repository,
        mount_from: Option<&str>,
    ) -> Result<(), Fault> {
        // Asking first also finds what an attempt sent whose reply was lost.
        if to.has_blob(blob).await? {
            return Ok(());
        }
        let Some(address) = to.begin_blob(blob.digest, mount_from).await? else { return Ok(()) };
        let (damage, tally) = (source.damage(blob), self.meter.tally());
        let content = source.open(blob, 0).await?.checked(blob.digest, || damage).counted(&tally);
        to.finish_blob(address, blob, content).await
    }
}
