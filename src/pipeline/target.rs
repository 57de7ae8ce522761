//! What a release needs from a cloud. `src/clouds` implements it.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use async_trait::async_trait;
use kbake_common::digest::Digest;
use kbake_common::reject;
use kbake_common::transfers::Transfers;
use kbake_release::Comparison;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::config::{Config, Section, Table};
use crate::printer::Printer;

/// A cloud that `kbake.toml` can have a table for.
pub(crate) struct TargetKind {
    pub(crate) section: Section,
    /// The key of its images in a receipt and in `release.json`.
    pub(crate) key: &'static str,
    /// What messages call one of its images, such as `AMI`.
    pub(crate) noun: &'static str,
    /// Validates the cloud's table and returns its target, without using the network.
    pub(crate) open: fn(&Table, &Printer) -> Result<Box<dyn Target>>,
    /// Reaches an image that a build lists, with no table and with the environment's credentials.
    pub(crate) locate: fn(&MachineImage, &Transfers) -> Result<Box<dyn RecordedImage>>,
}

/// The clouds that a `kbake.toml` has a table for.
pub(super) type Targets = Vec<(&'static TargetKind, Box<dyn Target>)>;

/// Validates each cloud's table in `config`, without using the network.
pub(super) fn open_targets(
    config: &Config,
    kinds: &'static [TargetKind],
    printer: &Printer,
) -> Result<Targets> {
    let mut targets = Vec::new();
    for kind in kinds {
        if let Some(table) = config.find(kind.section.name) {
            targets.push((kind, (kind.open)(table, printer)?));
        }
    }
    Ok(targets)
}

/// Fails if two of `images` would get the same name or the same pointer in a cloud.
pub(super) fn check_claims(targets: &Targets, images: &[ImageId]) -> Result<()> {
    for (kind, target) in targets {
        let mut taken = HashMap::new();
        for image in images {
            let job = format!("image-{}-{}", image.name, image.version);
            for claim in target.claims(image)? {
                if let Some(first) = taken.insert(claim.clone(), job.clone()) {
                    reject!("{first} and {job} would both have the {claim}";
                        "tell them apart in {} with {{name}}, and {{minor}} or {{version}}", kind.section.title());
                }
            }
        }
    }
    Ok(())
}

impl TargetKind {
    /// Stands for a cloud whose cargo `feature` this build lacks. A file that has its `table` is refused.
    #[allow(dead_code, reason = "unused when every cloud's feature is on")]
    pub(crate) const fn lacking(
        feature: &'static str,
        table: &'static str,
        key: &'static str,
    ) -> Self {
        let section = Section { lacks_feature: Some(feature), ..Section::of::<()>(table, "") };
        Self {
            section,
            key,
            noun: "",
            open: |_, _| unreachable!("a file with this table has been refused"),
            locate: |_, _| reject!("this kbake was built without the image's cloud"; "install a default build"),
        }
    }
}

/// One image of a release: the values of the placeholders `{name}`, `{version}` and `{build}`.
#[derive(Clone, PartialEq)]
pub(crate) struct ImageId {
    pub(crate) name: String,
    /// The version of Kubernetes.
    pub(crate) version: String,
    pub(crate) build: String,
}

impl ImageId {
    /// The id with a dummy build, for checks that run before the real build's id is known.
    pub(crate) fn of_any_build(name: &str, version: &str) -> Self {
        let build = "20000101T000000Z-00000000".to_owned();
        Self { name: name.to_owned(), version: version.to_owned(), build }
    }
}

/// One cloud that a release publishes to.
///
/// The parameter `published` is what [`Target::publish`] returned, perhaps in another run or an earlier kbake.
#[async_trait(?Send)]
pub(crate) trait Target {
    /// The names and pointers that `image` uses, and that no other image of the release may use.
    fn claims(&self, image: &ImageId) -> Result<Vec<String>>;

    /// Makes the checks that need no disk.
    async fn check_access(&self, image: &ImageId) -> Result<()>;

    /// Makes the checks of [`Self::publish`] on a `folder` that has only `image.json`. Returns
    /// whether publishing needs the disk too, which it does not if the cloud has the image.
    async fn needs_disk(&self, image: &ImageId, folder: &Path, rollback: bool) -> Result<bool>;

    /// Publishes the image in `folder`, and moves no pointer.
    async fn publish(&self, image: &ImageId, folder: &Path, rollback: bool) -> Result<Value>;

    /// Names the first of the published images that is gone or no longer available, if any is.
    async fn first_missing(&self, image: &ImageId, published: &Value) -> Result<Option<String>>;

    /// Moves the pointer of `image`, if it has one. A dry run only checks that the move is allowed.
    async fn point(
        &self,
        image: &ImageId,
        published: &Value,
        rollback: bool,
        dry_run: bool,
    ) -> Result<()>;

    /// The published images, for `release.json`.
    fn list(&self, image: &ImageId, published: &Value) -> Result<Vec<MachineImage>>;
}

/// A [`MachineImage`] in its cloud.
#[async_trait(?Send)]
pub(crate) trait RecordedImage {
    /// Whether machines can be started from it, and it has the tag of its disk's digest.
    async fn compare(&self) -> Result<Comparison>;

    /// Moves its pointer to it, if it has one. A dry run only checks that the move is allowed.
    async fn point(&self, rollback: bool, dry_run: bool) -> Result<()>;
}

/// An image in one region, as `release.json` lists it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct MachineImage {
    pub(crate) region: String,
    pub(crate) id: String,
    /// The id of an AMI's snapshot.
    pub(crate) snapshot: Option<String>,
    pub(crate) name: String,
    /// The digest of the raw disk.
    pub(crate) digest: Digest,
    /// The name of the pointer that leads to it.
    pub(crate) parameter: Option<String>,
}
