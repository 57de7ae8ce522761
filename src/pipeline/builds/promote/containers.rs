//! Copies a build's container images and charts, and moves their tags.
//!
//! An image is copied by its digest, and takes its tag only if that is free. A tag that holds
//! another image is a pointer: running clusters follow it, so it moves with the other pointers.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::fail;
use kbake_common::oci::Layout;
use kbake_common::reference::Reference;
use kbake_release::{MirrorOptions, Route, State};

use super::delivery::{Copied, Delivery};
use super::task::Task;
use crate::pipeline::builds::inventory::{Inventory, Source};
use crate::pipeline::builds::placement::{self, Holder, PlacedContainer, Placement};
use crate::pipeline::builds::stored_build::StoredBuild;
use crate::pipeline::context::mirror_all;
use crate::pipeline::lock::BuildId;
use crate::pipeline::setting_names::{FORCE, ROLLBACK};

pub(super) struct Containers<'a> {
    task: &'a Task<'a>,
    /// The name under which each image can be read, by its name in `release.json` and its digest.
    sources: BTreeMap<(&'a Reference, Digest), &'a Reference>,
    /// The layout to read them from, if the build has been carried in a folder.
    archive: Option<Layout>,
}

/// A tag, and the image in its repository that it is to name.
pub(super) type Tags = BTreeMap<Reference, Digest>;

impl<'a> Containers<'a> {
    pub(super) fn new(task: &'a Task<'a>, origin: &'a Placement) -> Result<Self> {
        let sources = origin.containers.iter().map(|it| ((&it.original, it.digest), &it.name));
        Ok(Self { task, sources: sources.collect(), archive: task.build.archive(origin)? })
    }

    /// Fails unless the images that are not copied are in their registries, under the names that
    /// the manifests have.
    pub(super) async fn check_uncopied(&self, placement: &Placement) -> Result<()> {
        const HINT: &str = "give the destination its own copy, with a kbake.toml that has a `registry` in [[addons]]";
        let looks = placement.held_by(Holder::OtherRegistry).map(async |container| {
            let PlacedContainer { name, digest, .. } = container;
            match self.task.registries.digest_of(name).await.hint(HINT)? {
                Some(found) if found == *digest => Ok(()),
                Some(found) => {
                    fail!("{name} now holds {found}, and the build's image is {digest}"; "{HINT}")
                }
                None => fail!("{name} is no longer in its registry"; "{HINT}"),
            }
        });
        try_join_all(looks).await.map(drop)
    }

    /// Fails if an image that is to be copied from a registry is no longer there, as after that
    /// registry's own clean-up. An archive's images are checked while they are copied.
    pub(super) async fn check_sources(&self, placement: &Placement) -> Result<()> {
        if self.archive.is_some() {
            return Ok(());
        }
        let routes = [Holder::OwnRegistry, Holder::Archive].map(|it| self.routes(placement, it));
        let looks = routes.iter().flatten().map(async |Route { source, .. }| {
            if self.task.registries.digest_of(source).await?.is_none() {
                fail!("{source} is no longer in its registry";
                    "promote the build from a store that still has its images");
            }
            Ok(())
        });
        try_join_all(looks).await.map(drop)
    }

    /// Copies the images that the destination lacks, with their signatures.
    pub(super) async fn copy(&self, delivery: &Delivery<'_>) -> Result<Copied> {
        let (placement, dry_run) = (&delivery.placement, self.task.options.dry_run);
        let from_archive = self.archive.clone();
        let options =
            MirrorOptions { from_archive, referrers: true, dry_run, ..Default::default() };
        let to_registries = self.routes(placement, Holder::OwnRegistry);
        let mut copied = self.count_copies(&to_registries, &options).await?;

        let to_archive = self.routes(placement, Holder::Archive);
        let archive = delivery.store().destination().join(&self.task.build.folder());
        let path = archive.folder().map(|folder| folder.join(placement::ARCHIVE));
        match path.filter(|_| !to_archive.is_empty()) {
            Some(path) if dry_run && !path.exists() => copied += to_archive.len(),
            Some(path) => {
                let options = MirrorOptions { to_archive: Some(Layout::create(&path)?), ..options };
                copied += self.count_copies(&to_archive, &options).await?;
            }
            None => {}
        }
        Ok(Copied { total: to_registries.len() + to_archive.len(), copied })
    }

    fn routes(&self, placement: &Placement, holder: Holder) -> Vec<Route> {
        let route = |PlacedContainer { original, name, digest, .. }: &PlacedContainer| {
            let source = self.sources[&(original, *digest)].clone().with_digest(*digest);
            let destination = match holder {
                Holder::Archive => name.clone(),
                _ => name.clone().with_default_tag().with_digest(*digest),
            };
            (destination, source)
        };
        let by_destination = BTreeMap::from_iter(placement.held_by(holder).map(route));
        by_destination
            .into_iter()
            .map(|(destination, source)| Route { source, destination })
            .collect()
    }

    async fn count_copies(&self, routes: &[Route], options: &MirrorOptions) -> Result<usize> {
        let copies = mirror_all(self.task.registries, routes, options).await?;
        Ok(copies.iter().filter(|copy| copy.state != State::Present).count())
    }
}

/// The tags of the site's own registries: those that manifests name, and hyperkube's version tags.
pub(super) fn tags_of(placement: &Placement) -> Tags {
    let mut tags = Tags::new();
    for PlacedContainer { name, pointer, digest, .. } in placement.held_by(Holder::OwnRegistry) {
        let names = [name].into_iter().chain(pointer).filter(|name| name.digest().is_none());
        tags.extend(names.map(|name| (name.clone(), *digest)));
    }
    tags
}

/// Those of `tags` that name another image or none, each with the digest that it holds now.
async fn outdated(task: &Task<'_>, tags: &Tags) -> Result<Vec<(Reference, Option<Digest>)>> {
    let found = try_join_all(tags.keys().map(|tag| task.registries.digest_of(tag))).await?;
    Ok(tags.keys().cloned().zip(found).filter(|(tag, held)| *held != Some(tags[tag])).collect())
}

/// Moves those of `tags` that are outdated.
pub(super) async fn move_tags(task: &Task<'_>, tags: &Tags) -> Result<()> {
    let mut routes = Vec::new();
    for (tag, _) in outdated(task, tags).await? {
        routes.push(Route { source: tag.clone().with_digest(tags[&tag]), destination: tag });
    }
    let options = MirrorOptions { force: true, ..MirrorOptions::default() };
    mirror_all(task.registries, &routes, &options).await.map(drop)
}

/// Fails unless each outdated tag may lose the image that it holds: a build at a destination must
/// have set it, and without a rollback that must not be a newer build that is current there.
pub(super) async fn check_tags(task: &Task<'_>, tags: &Tags) -> Result<()> {
    let to_move = outdated(task, tags).await?.into_iter();
    let replaced = BTreeSet::from_iter(to_move.filter_map(|(tag, held)| Some((tag, held?))));
    if replaced.is_empty() || task.options.force {
        return Ok(());
    }
    let mut foreign = replaced.clone();
    for destination in &task.site.destinations {
        let inventory = destination.inventory().await?;
        for (id, tags) in tags_of_all_builds(destination, &inventory).await {
            let is_newer = id.time > task.build.record.build.time;
            let is_protected = is_newer && !task.rollback && inventory.versions_at(id).count() > 0;
            for held in tags.into_iter().filter(|held| replaced.contains(held)) {
                if is_protected {
                    fail!("{} holds the image of the newer build {id}, which is current", held.0;
                        "{ROLLBACK} moves the tag back, for that build's clusters too");
                }
                foreign.remove(&held);
            }
        }
    }
    if let Some((tag, digest)) = foreign.first() {
        fail!("{tag} holds {digest}, which no build at the destination lists, so it may be someone else's image";
            "{FORCE} replaces it");
    }
    Ok(())
}

/// The tags that each build in `store` has set.
async fn tags_of_all_builds(store: &Source, inventory: &Inventory) -> Vec<(BuildId, Tags)> {
    let reads = stream::iter(inventory.builds.values()).map(async |files| {
        let read = async {
            let build = StoredBuild::open(store, files.version_with_record()?, files.id).await;
            Some(tags_of(&build.ok()??.placement().await.ok()?))
        };
        // A build that cannot be read vouches for no tag, and must not stop a rollback to another.
        (files.id, read.await.unwrap_or_default())
    });
    reads.buffer_unordered(store.transfers.jobs()).collect().await
}
