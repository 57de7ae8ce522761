//! The files of a promotion to one destination, and the placement that the build gets there.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use kbake_common::progress::Progress;
use kbake_common::{fail, privacy};
use kbake_release::{CopyOptions, Item, OpenStore};
use serde::Serialize;

use super::markers::markers_to_move;
use super::site_names::{self, SiteManifest, SiteNames};
use super::task::Task;
use crate::pipeline::builds::inventory::Source;
use crate::pipeline::builds::placement::{self, Holder, PlacedContainer, Placement};
use crate::pipeline::builds::stored_build::StoredBuild;
use crate::pipeline::setting_names::FORCE;
use crate::pipeline::{lock, record, signatures, stored};

pub(super) struct Delivery<'a> {
    pub(super) destination: &'a Source,
    pub(super) placement: Placement,
    /// Those of the placement's markers that this promotion moves.
    pub(super) markers: BTreeMap<String, String>,
    /// The placement that the destination has already, if the build is finished there.
    earlier: Option<Placement>,
    /// The manifests to write, if this promotion chooses the site's names.
    site_manifests: Option<&'a [SiteManifest]>,
}

/// What has arrived at one destination.
#[derive(Serialize)]
pub(crate) struct Delivered {
    pub(crate) destination: String,
    pub(crate) files: Copied,
    pub(crate) containers: Copied,
    /// The folder of the manifests that have the site's names, if there are any.
    pub(crate) manifests: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct Copied {
    pub(crate) total: usize,
    /// How many were not there before.
    pub(crate) copied: usize,
}

/// A small file beside `release.json`, by its name.
pub(super) type Document = (&'static str, Vec<u8>);

/// The files that describe the build. `release.json` is last, as it makes a build a finished one.
pub(super) async fn read_documents(build: &StoredBuild<'_>) -> Result<Vec<Document>> {
    build.lock().await?;
    let mut documents = Vec::new();
    for name in [lock::FILE, record::NOTES].into_iter().chain(signatures::FILES) {
        documents.extend(build.document(name).await?.map(|bytes| (name, bytes)));
    }
    documents.push((record::JSON, build.record_bytes.clone()));
    Ok(documents)
}

impl<'a> Delivery<'a> {
    /// Decides on the placement. Whatever the site does not name stays as the destination has it.
    pub(super) async fn plan(
        task: &Task<'_>,
        destination: &'a Source,
        origin: &Placement,
        names: Option<&'a SiteNames>,
    ) -> Result<Self> {
        let earlier = earlier_placement(task, destination).await?;
        let mut placement = match &earlier {
            Some(earlier) => earlier.clone(),
            None => first_placement(task, &destination.store, origin),
        };
        if let Some(config) = &task.site.config {
            let markers = config.markers(task.build.record.versions())?.into_iter();
            placement.markers =
                markers.map(|(key, version, _)| (key, version.to_owned())).collect();
        }
        if let Some(SiteNames { containers, manifests }) = names {
            placement.containers.clone_from(containers);
            placement.manifests =
                manifests.iter().map(|it| Item::of_bytes(it.key.clone(), &it.bytes)).collect();
        } else if earlier.is_none() && destination.store.destination().folder().is_some() {
            site_names::warn_of_images_left_behind(task.build, task.printer).await?;
        }
        let site_manifests = names.map(|names| &names.manifests[..]);
        let markers = markers_to_move(task, destination, &placement).await?;
        Ok(Self { destination, placement, markers, earlier, site_manifests })
    }

    pub(super) fn store(&self) -> &OpenStore {
        &self.destination.store
    }

    /// Copies the files that `release.json` lists.
    pub(super) async fn copy_files(&self, task: &Task<'_>) -> Result<Copied> {
        let items = Vec::from_iter(task.build.record.items().cloned());
        let copied = self.store().copy_from(task.build.store(), &items, task.options).await?;
        Ok(Copied { total: items.len(), copied })
    }

    /// Stores the site's manifests, the placement and the `documents`, after a last look at the files.
    pub(super) async fn commit(&self, task: &Task<'_>, documents: &[Document]) -> Result<()> {
        let (build, store) = (task.build, self.store());
        self.write_site_manifests(task).await?;
        self.check_complete(build).await?;

        // These files list digests, from which a short secret could be guessed.
        let key = format!("{}/{}", build.folder(), record::JSON);
        let private = build.record.items().any(|item| item.private);
        let record = Item { private, ..Item::of_bytes(key, &build.record_bytes) };
        let readers = build.store().mode_for_copy(&record)?;
        if self.earlier.as_ref() != Some(&self.placement) {
            let key = format!("{}/{}", build.folder(), placement::FILE);
            store.put(&key, &stored::render(&self.placement)?, readers, false, |_| Ok(())).await?;
        }
        self.store_documents(build, documents, readers, task.options).await
    }

    /// Fails if [`Self::commit`] would be refused, and writes nothing.
    pub(super) async fn check_commit(&self, task: &Task<'_>, documents: &[Document]) -> Result<()> {
        if self.site_manifests.is_none()
            && let Some(item) = self.store().first_lacking(&self.placement.manifests).await?
        {
            fail!("{} is missing or has changed", self.store().destination().locate(&item.key);
                "promote the build with the site's kbake.toml, which writes it again");
        }
        let options = CopyOptions { dry_run: true, ..task.options };
        self.store_documents(task.build, documents, privacy::PUBLIC, options).await
    }

    async fn store_documents(
        &self,
        build: &StoredBuild<'_>,
        documents: &[Document],
        readers: u32,
        options: CopyOptions,
    ) -> Result<()> {
        for version in build.record.versions() {
            for (name, bytes) in documents {
                let key = format!("{version}/{}/{name}", build.record.build);
                self.store().store_bytes(&key, bytes, readers, options).await?;
            }
        }
        Ok(())
    }

    /// The site's manifests follow its `kbake.toml`, so they replace those of an earlier promotion.
    async fn write_site_manifests(&self, task: &Task<'_>) -> Result<()> {
        let (store, wanted) = (self.store(), &self.placement.manifests);
        let Some(manifests) = self.site_manifests else { return Ok(()) };
        for SiteManifest { key, bytes, mode } in manifests {
            store
                .store_bytes(key, bytes, *mode, CopyOptions { force: true, ..task.options })
                .await?;
        }
        let wanted = BTreeSet::from_iter(wanted.iter().map(|item| &item.key));
        let earlier = self.earlier.iter().flat_map(|earlier| &earlier.manifests);
        for Item { key, .. } in earlier.filter(|item| !wanted.contains(&item.key)) {
            store.remove(&[key, &format!("{key}.sha256")]).await?;
        }
        Ok(())
    }

    /// Fails if a file has gone since it was copied, as a prune at the same time would cause.
    async fn check_complete(&self, build: &StoredBuild<'_>) -> Result<()> {
        let (store, keys) = (self.store(), build.keys_in(self.store()).await?);
        // Swift's listings lag behind, so a file that is not listed is asked for by its name.
        for item in build.record.items().filter(|item| !keys.contains(&item.key)) {
            store.require_same(item, store.compare(item).await?)?;
        }
        Ok(())
    }

    pub(super) async fn check_no_stray_manifest(&self, build: &StoredBuild<'_>) -> Result<()> {
        let (store, keys) = (self.store(), build.keys_in(self.store()).await?);
        let manifests = self.earlier.iter().chain([&self.placement]).flat_map(|it| &it.manifests);
        if let Some(key) = build.stray_manifests(&keys, manifests).first() {
            fail!("{} lies among the manifests, and is not part of the build", store.destination().locate(key);
                "remove it");
        }
        Ok(())
    }

    pub(super) fn summary(
        &self,
        build: &StoredBuild<'_>,
        files: Copied,
        containers: Copied,
    ) -> Delivered {
        let destination = self.store().destination();
        let site_folder = format!("{}/{}/addons", build.folder(), placement::SITE);
        let manifests = self.placement.manifests.first().map(|_| destination.locate(&site_folder));
        Delivered { destination: destination.to_string(), files, containers, manifests }
    }
}

async fn earlier_placement(task: &Task<'_>, destination: &Source) -> Result<Option<Placement>> {
    let Task { build, options, .. } = *task;
    let key = format!("{}/{}", build.folder(), record::JSON);
    match destination.store.read(&key).await? {
        Some(bytes) if bytes == build.record_bytes => {
            Placement::read(destination, &build.record).await.map(Some)
        }
        Some(_) if !options.force => {
            fail!("{} is already there with other content", destination.store.destination().locate(&key);
                "{FORCE} replaces it")
        }
        _ => Ok(None),
    }
}

/// The placement in a store that is new to the build. A folder takes the container images along.
///
/// The origin's machine images and tags are the origin's own, and no pointer of theirs moves.
fn first_placement(task: &Task<'_>, store: &OpenStore, origin: &Placement) -> Placement {
    let is_folder = store.destination().folder().is_some();
    let holder = if is_folder { Holder::Archive } else { Holder::OtherRegistry };
    let containers = site_names::as_released(&task.build.record, origin).into_iter();
    let containers = containers.map(|it| PlacedContainer { holder, pointer: None, ..it });

    let mut markers = origin.markers.clone();
    markers.retain(|key, _| {
        let is_outside = key.split('/').any(|segment| segment == "..");
        if is_outside && task.site.config.is_none() {
            task.printer.warn(&format!(
                "the marker {key} is left out, as it lies outside the destination; a kbake.toml can name it"
            ));
        }
        !is_outside
    });
    Placement { containers: containers.collect(), markers, ..Placement::default() }
}
