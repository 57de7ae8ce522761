//! Moves a promotion's pointers, in a release's order: tags, `build.txt`, the clouds', and markers.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use kbake_common::error::Advise;
use kbake_common::fail;
use kbake_release::{Comparison, Marker};

use super::clouds::CloudImage;
use super::containers::{self, Tags};
use super::delivery::Delivery;
use super::task::Task;
use crate::pipeline::build::{build_marker, point_at_build};
use crate::pipeline::builds::placement::Holder;
use crate::pipeline::target::{MachineImage, TargetKind};

const TAGS_HAVE_MOVED: &str =
    "the registries' tags have moved already, so promote the build that is to be current again";

pub(super) struct Pointers<'a> {
    pub(super) task: &'a Task<'a>,
    pub(super) deliveries: &'a [Delivery<'a>],
    /// The images in the clouds that the site has a table for.
    pub(super) cloud_images: &'a [CloudImage<'a>],
}

impl Pointers<'_> {
    /// Fails if any pointer would be refused, and moves none.
    pub(super) async fn check(&self) -> Result<()> {
        self.move_all_but_tags(true).await?;
        // The tags are checked last, since an older build is a better reason to give than one of its tags.
        containers::check_tags(self.task, &self.tags()).await
    }

    pub(super) async fn move_all(&self) -> Result<()> {
        // The tags move first: most registries reveal that a tag is immutable only when it is pushed.
        containers::move_tags(self.task, &self.tags()).await?;
        self.move_all_but_tags(false).await
    }

    async fn move_all_but_tags(&self, dry_run: bool) -> Result<()> {
        let Task { build, rollback, .. } = *self.task;
        for delivery in self.deliveries {
            for version in build.record.versions() {
                let (store, id) = (delivery.store(), build.record.build);
                let mut moved = point_at_build(store, version, id, rollback, dry_run).await;
                if !dry_run && !self.tags().is_empty() {
                    moved = moved.hint(TAGS_HAVE_MOVED);
                }
                moved?;
            }
        }
        for image in self.cloud_images {
            image.point(rollback, dry_run).await?;
        }
        for (cloud, image) in self.recorded_images() {
            let found = (cloud.locate)(image, &build.source.transfers)?;
            if dry_run && found.compare().await? != Comparison::Same {
                fail!("the build's {} {} in {} is gone, or holds another disk", cloud.noun, image.id, image.region;
                    "promote with a kbake.toml that has {}, which imports it again", cloud.section.title());
            }
            found.point(rollback, dry_run).await?;
        }
        for delivery in self.deliveries {
            for (key, version) in &delivery.markers {
                let marker = format!("{key}={version}").parse::<Marker>();
                let marker =
                    marker.with_context(|| format!("the build's marker {key:?} is wrong"))?;
                delivery.store().mark(&marker, rollback, dry_run).await?;
            }
        }
        Ok(())
    }

    /// Each pointer's name, apart from the tags that only manifests name.
    pub(super) fn names(&self) -> Vec<String> {
        let mut names = BTreeSet::new();
        for delivery in self.deliveries {
            let (placement, destination) = (&delivery.placement, delivery.store().destination());
            let tags = placement.held_by(Holder::OwnRegistry).filter_map(|it| it.pointer.as_ref());
            names.extend(tags.map(ToString::to_string));
            let builds = self.task.build.record.versions().into_iter().map(build_marker);
            let keys = builds.chain(delivery.markers.keys().cloned());
            names.extend(keys.map(|key| destination.locate(&key)));
            for MachineImage { parameter, region, .. } in
                placement.machine_images.values().flatten()
            {
                names.extend(parameter.as_ref().map(|name| format!("{name} in {region}")));
            }
        }
        names.into_iter().collect()
    }

    fn tags(&self) -> Tags {
        self.deliveries.iter().flat_map(|it| containers::tags_of(&it.placement)).collect()
    }

    /// The machine images that a destination had before, in the clouds that the site has no table for.
    fn recorded_images(&self) -> Vec<(&'static TargetKind, &MachineImage)> {
        let has_table = |key| self.task.site.targets.iter().any(|(kind, _)| kind.key == key);
        let mut images = Vec::<(_, &MachineImage)>::new();
        for cloud in self.task.build.source.clouds.iter().filter(|cloud| !has_table(cloud.key)) {
            let lists =
                self.deliveries.iter().filter_map(|it| it.placement.machine_images.get(cloud.key));
            for image in lists.flatten() {
                if images.iter().all(|(_, known)| *known != image) {
                    images.push((cloud, image));
                }
            }
        }
        images
    }
}
