//! Describes each build in a store.

use std::collections::BTreeSet;

use anyhow::Result;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use kbake_bake::PackageQuery;
use kbake_common::error::Report;
use kbake_common::fail;
use serde::Serialize;
use strum::Display;

use super::inventory::{BuildFiles, Inventory, Source};
use super::record::RESTORE;
use super::stored_build::StoredBuild;
use crate::pipeline::build::build_marker;
use crate::pipeline::signatures::SIGNATURE;

#[derive(Serialize)]
pub(crate) struct ListedBuild {
    pub(crate) build: String,
    /// When its lock was written.
    pub(crate) date: Timestamp,
    pub(crate) versions: BTreeSet<String>,
    pub(crate) size: u64,
    /// Whether it has a signature. Only a check says whether that holds.
    pub(crate) signed: bool,
    pub(crate) state: BuildState,
    /// The keys of the `build.txt` files that name it.
    pub(crate) pointers: Vec<String>,
    pub(crate) images: Vec<ListedImage>,
    /// Its packages that match the user's queries.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) packages: Vec<FoundPackage>,
    /// Why it is damaged or cannot be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) error: Option<Report>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum BuildState {
    /// It is finished, and a `build.txt` names it.
    Current,
    Finished,
    /// It has no `release.json`: it is still being written, or its release has failed.
    Unfinished,
    /// The store lacks a file that `release.json` lists.
    Incomplete,
    /// Its `release.json` or its lock is damaged, or from a newer kbake.
    Unreadable,
}

#[derive(Serialize)]
pub(crate) struct ListedImage {
    pub(super) name: String,
    pub(super) kubernetes: String,
}

#[derive(Serialize)]
pub(crate) struct FoundPackage {
    /// The job whose image has the package.
    job: String,
    pub(crate) name: String,
    pub(crate) version: String,
}

/// The store's builds, the newest first. If there are `queries`, it leaves out those that are known
/// to match none.
pub(crate) async fn list(source: &Source, queries: &[PackageQuery]) -> Result<Vec<ListedBuild>> {
    let mut builds = describe_all(source, &source.inventory().await?, queries).await;
    if !queries.is_empty() {
        builds.retain(|it| !it.packages.is_empty() || it.state == BuildState::Unreadable);
    }
    Ok(builds)
}

/// Describes the builds, the newest first. Only as many records as there are jobs are in memory.
pub(super) async fn describe_all(
    source: &Source,
    inventory: &Inventory,
    queries: &[PackageQuery],
) -> Vec<ListedBuild> {
    let described = stream::iter(inventory.builds.values().rev()).map(async |files| {
        let mut listed = ListedBuild {
            build: files.id.to_string(),
            date: files.id.time,
            versions: files.versions.clone(),
            size: files.size(),
            signed: false,
            state: BuildState::Unfinished,
            pointers: inventory.versions_at(files.id).map(build_marker).collect(),
            images: Vec::new(),
            packages: Vec::new(),
            error: None,
        };
        if let Err(error) = listed.read_record(source, files, queries).await {
            listed.state = BuildState::Unreadable;
            listed.error = Some(Report::from(&error));
        }
        listed
    });
    described.buffered(source.transfers.jobs()).collect().await
}

impl ListedBuild {
    /// Fills in what only a finished build has.
    async fn read_record(
        &mut self,
        source: &Source,
        files: &BuildFiles,
        queries: &[PackageQuery],
    ) -> Result<()> {
        let Some(version) = files.version_with_record() else { return Ok(()) };
        let Some(build) = StoredBuild::open(source, version, files.id).await? else {
            return Ok(());
        };
        self.signed = files.find(&format!("{}/{SIGNATURE}", build.folder())).is_some();
        self.images.extend(build.record.images.iter().map(|image| ListedImage {
            name: image.name.clone(),
            kubernetes: image.kubernetes.clone(),
        }));
        self.error = check_complete(&build, files).err().as_ref().map(Report::from);
        self.state = if self.error.is_some() {
            BuildState::Incomplete
        } else if self.pointers.is_empty() {
            BuildState::Finished
        } else {
            BuildState::Current
        };
        if !queries.is_empty() {
            self.packages = find_packages(&build, queries).await?;
        }
        Ok(())
    }
}

fn check_complete(build: &StoredBuild<'_>, files: &BuildFiles) -> Result<()> {
    let mut items = build.record.items().chain(&build.record.documents);
    if let Some(item) = items.find(|item| files.find(&item.key).is_none()) {
        fail!("{} is missing", build.store().destination().locate(&item.key); "{RESTORE}");
    }
    Ok(())
}

async fn find_packages(
    build: &StoredBuild<'_>,
    queries: &[PackageQuery],
) -> Result<Vec<FoundPackage>> {
    let (pins, mut found) = (build.lock().await?.pins, Vec::new());
    for query in queries {
        let images = pins.images.iter().map(|(job, lock)| (&**job, query.find_in_image(lock)));
        let hyperkubes = pins.hyperkubes().into_iter();
        let hyperkubes = hyperkubes.map(|(job, lock)| (job, query.find_in_hyperkube(lock)));
        found.extend(images.chain(hyperkubes).filter_map(|(job, version)| {
            Some(FoundPackage { job: job.to_owned(), name: query.name().into(), version: version? })
        }));
    }
    Ok(found)
}
