//! Publishes a build's node images in the clouds that a site's `kbake.toml` has a table for.
//!
//! A cloud that has an image already adopts and shares it, and its disk is not downloaded.

use std::collections::BTreeMap;

use anyhow::Result;
use kbake_common::progress::Progress;
use kbake_common::reject;
use serde::Serialize;
use serde_json::Value;

use super::task::Task;
use crate::pipeline::builds::image::DownloadedImage;
use crate::pipeline::target::{ImageId, MachineImage, Target, TargetKind, check_claims};

/// One node image in one cloud.
pub(super) struct CloudImage<'a> {
    kind: &'static TargetKind,
    target: &'a dyn Target,
    id: ImageId,
    /// What the cloud has published. It is `None` until [`publish`] has run, and in a dry run.
    published: Option<Value>,
    needs_disk: bool,
}

/// Makes each cloud's checks of each image, which include whether its pointer may move.
pub(super) async fn check<'a>(task: &Task<'a>) -> Result<Vec<CloudImage<'a>>> {
    let (record, targets) = (&task.build.record, &task.site.targets);
    let Some((first_kind, _)) = targets.first() else { return Ok(Vec::new()) };
    if record.images.is_empty() {
        reject!("{} has no image to publish, as the build has none", first_kind.section.title();
            "promote it with a file that lacks this table");
    }
    let ids = record.images.iter().map(|image| ImageId {
        name: image.name.clone(),
        version: image.kubernetes.clone(),
        build: record.build.to_string(),
    });
    check_claims(targets, &Vec::from_iter(ids.clone()))?;

    let mut images = Vec::new();
    for id in ids {
        let folder = DownloadedImage::describe(task.build, &id.version, &id.name).await?;
        for (kind, target) in targets {
            let needs_disk = target.needs_disk(&id, folder.path(), task.rollback).await?;
            let (target, id) = (&**target, id.clone());
            images.push(CloudImage { kind, target, id, published: None, needs_disk });
        }
    }
    Ok(images)
}

/// Publishes the `images`, and moves no pointer. Only one disk is on this machine at a time.
pub(super) async fn publish(task: &Task<'_>, images: &mut [CloudImage<'_>]) -> Result<()> {
    for copies in images.chunk_by_mut(|one, other| one.id == other.id) {
        let ImageId { name, version, .. } = copies[0].id.clone();
        task.printer.info(&format!("Publishing {name} of {version}"));
        let folder = DownloadedImage::describe(task.build, &version, &name).await?;
        if copies.iter().any(|copy| copy.needs_disk) {
            folder.add_disk().await?;
        }
        for copy in copies {
            copy.published =
                Some(copy.target.publish(&copy.id, folder.path(), task.rollback).await?);
        }
    }
    Ok(())
}

/// The published images, by the key of their cloud.
pub(super) fn list(images: &[CloudImage<'_>]) -> Result<BTreeMap<String, Vec<MachineImage>>> {
    let mut listed = BTreeMap::<_, Vec<_>>::new();
    for CloudImage { kind, target, id, published, .. } in images {
        if let Some(published) = published {
            listed.entry(kind.key.to_owned()).or_default().extend(target.list(id, published)?);
        }
    }
    Ok(listed)
}

impl CloudImage<'_> {
    /// Moves the image's pointer, once the image is published.
    pub(super) async fn point(&self, rollback: bool, dry_run: bool) -> Result<()> {
        let Some(published) = &self.published else { return Ok(()) };
        self.target.point(&self.id, published, rollback, dry_run).await
    }

    pub(super) fn summary(&self) -> PublishedImage {
        let Self { kind, id, needs_disk, .. } = self;
        let (name, kubernetes) = (id.name.clone(), id.version.clone());
        PublishedImage { cloud: kind.section.name, name, kubernetes, imported: *needs_disk }
    }
}

/// What a promotion has done with one image in one cloud.
#[derive(Serialize)]
pub(crate) struct PublishedImage {
    pub(crate) cloud: &'static str,
    pub(crate) name: String,
    pub(crate) kubernetes: String,
    /// Whether its disk had to be imported. Otherwise the cloud had it, and it was adopted.
    pub(crate) imported: bool,
}
