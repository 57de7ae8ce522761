//! All that a release asks of a cloud. `src/targets` has the clouds.

use std::path::Path;

use anyhow::Result;
use async_trait::async_trait;
use kbake_common::digest::Digest;
use serde::Serialize;
use serde_json::Value;

use super::config::{Section, Table};
use crate::printer::Printer;

/// A cloud that `kbake.toml` can have a table for.
pub(crate) struct TargetKind {
    pub(crate) section: Section,
    /// The key of its images in a receipt and in `release.json`.
    pub(crate) key: &'static str,
    /// What it calls an image.
    pub(crate) noun: &'static str,
    /// Checks its table, and contacts nothing yet.
    pub(crate) open: fn(&Table, &Printer) -> Result<Box<dyn Target>>,
}

impl TargetKind {
    /// A cloud in a kbake without its cargo `feature`, which refuses a file that has its `table`.
    #[allow(dead_code, reason = "a full build lacks none")]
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
        }
    }
}

/// The values of the blanks that tell one image of a release from another.
#[cfg_attr(not(feature = "any-cloud"), expect(dead_code, reason = "only a target reads them"))]
pub(crate) struct ImageId {
    pub(crate) name: String,
    /// Of Kubernetes.
    pub(crate) version: String,
    pub(crate) build: String,
}

impl ImageId {
    /// For checks that come before the lock is settled.
    pub(crate) fn of_any_build(name: &str, version: &str) -> Self {
        let build = "20000101T000000Z-00000000".to_owned();
        Self { name: name.to_owned(), version: version.to_owned(), build }
    }
}

/// `published` is what [`Target::publish`] returned, perhaps to another run and an earlier kbake.
#[async_trait(?Send)]
pub(crate) trait Target {
    /// The names that `image` takes for itself, each with its kind, which no other image may have.
    fn claims(&self, image: &ImageId) -> Result<Vec<String>>;

    /// Makes the checks that need no disk.
    async fn check_access(&self, image: &ImageId) -> Result<()>;

    /// Publishes the image in `folder`, and moves no pointer.
    async fn publish(&self, image: &ImageId, folder: &Path, rollback: bool) -> Result<Value>;

    /// The first of the published images from which no machine can be started.
    async fn first_missing(&self, image: &ImageId, published: &Value) -> Result<Option<String>>;

    /// Moves the pointer of `image`, if it has one. A dry run only fails if that would.
    async fn point(
        &self,
        image: &ImageId,
        published: &Value,
        rollback: bool,
        dry_run: bool,
    ) -> Result<()>;

    fn list(&self, image: &ImageId, published: &Value) -> Result<Vec<MachineImage>>;
}

/// An image in one region, as `release.json` lists it.
#[derive(Serialize)]
pub(crate) struct MachineImage {
    pub(crate) region: String,
    pub(crate) id: String,
    /// The id of what holds its disk, where the cloud keeps that apart.
    pub(crate) snapshot: Option<String>,
    pub(crate) name: String,
    /// That of the disk.
    pub(crate) digest: Digest,
    /// The name of the pointer that leads to it.
    pub(crate) parameter: Option<String>,
}
