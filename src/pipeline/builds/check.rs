//! Compares all that a build has published with its `release.json`.

use std::collections::BTreeSet;

use anyhow::Result;
use futures_util::{StreamExt, stream};
use kbake_bake::{PackageUpdate, UpdateSearch};
use kbake_common::error::Report;
use kbake_release::signing::PublicKey;
use kbake_release::{Comparison, Item, Registries};
use serde::Serialize;
use strum::Display;

use super::inventory::{is_version, split_key};
use super::placement::{self, Holder, Placement};
use super::stored_build::StoredBuild;
use crate::pipeline::build::build_marker;
use crate::pipeline::{lock, record};

/// A part of a build that a check can leave out.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Part {
    /// The files in the store, all of which are otherwise read
    Files,
    /// The container images and charts, all of which are otherwise read
    Containers,
    /// The images in the clouds
    MachineImages,
}

pub(crate) struct Checker<'a> {
    pub(crate) key: Option<&'a PublicKey>,
    pub(crate) registries: &'a Registries,
    pub(crate) skip: &'a [Part],
    /// Where to look for newer packages, if the user wants that.
    pub(crate) updates: Option<UpdateSearch<'a>>,
}

#[derive(Serialize)]
pub(crate) struct CheckedBuild {
    pub(crate) version: String,
    pub(crate) build: String,
    pub(crate) signature: Signature,
    /// Whether everything that was checked is as it was published. Updates do not count.
    pub(crate) intact: bool,
    pub(crate) checks: Vec<Check>,
    /// It is `None` unless the archives were asked.
    pub(crate) updates: Option<Vec<Update>>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Signature {
    Verified,
    /// The build has one, and no key was given.
    Unchecked,
    Absent,
    /// The key has not signed this build.
    Rejected,
}

#[derive(Serialize)]
pub(crate) struct Check {
    pub(crate) kind: &'static str,
    pub(crate) name: String,
    #[serde(flatten)]
    pub(crate) finding: Finding,
}

#[derive(PartialEq, Serialize, Display)]
#[serde(rename_all = "lowercase", tag = "state", content = "error")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Finding {
    Ok,
    Missing,
    Changed,
    /// It lies among the manifests, and is not one of the build's.
    Unlisted,
    /// It could not be read, or is damaged in the way that the error says.
    Failed(Report),
}

#[derive(Serialize)]
pub(crate) struct Update {
    pub(crate) job: String,
    #[serde(flatten)]
    pub(crate) package: PackageUpdate,
}

impl Check {
    fn new(kind: &'static str, name: impl ToString, found: Result<Comparison>) -> Self {
        let finding = match found {
            Ok(Comparison::Same) => Finding::Ok,
            Ok(Comparison::Absent) => Finding::Missing,
            Ok(Comparison::Different) => Finding::Changed,
            Err(error) => Finding::Failed(Report::from(&error)),
        };
        Self { kind, name: name.to_string(), finding }
    }

    fn of_result<T>(kind: &'static str, name: String, result: Result<T>) -> Self {
        Self::new(kind, name, result.map(|_| Comparison::Same))
    }
}

impl Checker<'_> {
    pub(crate) async fn check(&self, build: &StoredBuild<'_>) -> Result<CheckedBuild> {
        let mut checks = Vec::new();
        let signature = match self.key {
            Some(key) => {
                let verified = build.verify(key).await;
                let holds = verified.is_ok();
                let name = format!("{}/{}", build.folder(), record::JSON);
                checks.push(Check::of_result("signature", name, verified));
                if holds { Signature::Verified } else { Signature::Rejected }
            }
            None if build.is_signed().await? => Signature::Unchecked,
            None => Signature::Absent,
        };
        let mut updates = None;
        // A record that is not to be trusted must not decide which servers are contacted.
        if signature != Signature::Rejected {
            checks.extend(self.check_contents(build).await?);
            if let Some(search) = &self.updates {
                updates = Some(find_updates(build, search).await?);
            }
        }
        Ok(CheckedBuild {
            version: build.record.version.clone(),
            build: build.record.build.to_string(),
            signature,
            intact: checks.iter().all(|check| check.finding == Finding::Ok),
            checks,
            updates,
        })
    }

    async fn check_contents(&self, build: &StoredBuild<'_>) -> Result<Vec<Check>> {
        let placement = match build.placement().await {
            Ok(placement) => placement,
            Err(error) => {
                let name = format!("{}/{}", build.folder(), placement::FILE);
                return Ok(vec![Check::new("file", name, Err(error))]);
            }
        };
        let mut checks = Vec::new();
        if !self.skip.contains(&Part::Files) {
            checks.extend(check_files(build, &placement).await?);
        }
        if !self.skip.contains(&Part::Containers) {
            checks.extend(self.check_containers(build, &placement).await?);
        }
        if !self.skip.contains(&Part::MachineImages) {
            checks.extend(check_machine_images(build, &placement).await);
        }
        Ok(checks)
    }

    async fn check_containers(
        &self,
        build: &StoredBuild<'_>,
        placement: &Placement,
    ) -> Result<Vec<Check>> {
        let archive = match build.archive(placement) {
            Ok(archive) => archive,
            Err(error) => return Ok(vec![Check::new("container", placement::ARCHIVE, Err(error))]),
        };
        let mut checks = Vec::new();
        for holder in [Holder::OwnRegistry, Holder::OtherRegistry, Holder::Archive] {
            let images = placement.held_by(holder).map(|it| (&it.name, it.digest));
            let images = Vec::from_iter(BTreeSet::from_iter(images));
            if images.is_empty() {
                continue;
            }
            let archive = archive.as_ref().filter(|_| holder == Holder::Archive);
            let found = images.iter().zip(self.registries.read_back(&images, archive).await?);
            checks.extend(found.map(|((name, _), found)| Check::new("container", name, found)));
        }
        Ok(checks)
    }
}

async fn check_files(build: &StoredBuild<'_>, placement: &Placement) -> Result<Vec<Check>> {
    let (store, listed) = (build.store(), build.record.items().chain(&placement.manifests));
    let items = Vec::from_iter(listed.cloned().chain(copies_of_documents(build)));
    let found = items.iter().zip(store.read_back(&items).await);
    let mut checks =
        Vec::from_iter(found.map(|(item, found)| Check::new("file", &item.key, found)));

    // Users check their downloads against the checksum files, so a wrong one is a fault too.
    let checksums = stream::iter(&items).map(async |item| {
        Check::new("checksum", format!("{}.sha256", item.key), store.compare_checksum(item).await)
    });
    let checksums: Vec<_> = checksums.buffered(build.source.transfers.jobs()).collect().await;
    checks.extend(checksums.into_iter().filter(|check| check.finding != Finding::Ok));

    checks.extend(check_markers(build, placement).await?);
    if build.record.documents.is_empty() {
        let name = format!("{}/{}", build.folder(), lock::FILE);
        checks.push(Check::of_result("file", name, build.lock().await));
    }
    for key in build.stray_manifests(&build.keys_in(store).await?, &placement.manifests) {
        checks.push(Check { kind: "file", name: key.to_owned(), finding: Finding::Unlisted });
    }
    Ok(checks)
}

/// Each marker of a current build must lead to a build, though it may have moved on to another.
async fn check_markers(build: &StoredBuild<'_>, placement: &Placement) -> Result<Vec<Check>> {
    let (source, mut checks) = (build.source, Vec::new());
    let current = source.store.read_text(&build_marker(&build.record.version)).await?;
    if current != Some(build.record.build.to_string()) {
        return Ok(checks);
    }
    for key in placement.markers.keys() {
        let mut found = Comparison::Absent;
        if let Some(version) = source.store.read_text(key).await? {
            let leads_to_build = is_version(&version)
                && source.store.read_text(&build_marker(&version)).await?.is_some();
            found = if leads_to_build { Comparison::Same } else { Comparison::Different };
        }
        checks.push(Check::new("marker", key, Ok(found)));
    }
    Ok(checks)
}

/// `release.json` and the documents that it lists, as each version's folder should have them.
fn copies_of_documents(build: &StoredBuild<'_>) -> Vec<Item> {
    let own = Item::of_bytes(format!("{}/{}", build.folder(), record::JSON), &build.record_bytes);
    let mut copies = Vec::new();
    for document in build.record.documents.iter().chain([&own]) {
        let Some((_, id, name)) = split_key(&document.key) else { continue };
        let copy = |version| Item { key: format!("{version}/{id}/{name}"), ..document.clone() };
        copies.extend(build.record.versions().into_iter().map(copy));
    }
    copies
}

async fn check_machine_images(build: &StoredBuild<'_>, placement: &Placement) -> Vec<Check> {
    let (source, mut checks) = (build.source, Vec::new());
    for cloud in source.clouds {
        let images = placement.machine_images.get(cloud.key).into_iter().flatten();
        let looks = stream::iter(images).map(async |image| {
            let found = async { (cloud.locate)(image, &source.transfers)?.compare().await };
            Check::new("machine-image", format!("{} in {}", image.id, image.region), found.await)
        });
        checks.extend(looks.buffered(source.transfers.jobs()).collect::<Vec<_>>().await);
    }
    checks
}

async fn find_updates(build: &StoredBuild<'_>, search: &UpdateSearch<'_>) -> Result<Vec<Update>> {
    let (pins, mut updates) = (build.lock().await?.pins, Vec::new());
    let mut add = |job: &str, packages: Vec<PackageUpdate>| {
        updates.extend(packages.into_iter().map(|package| Update { job: job.to_owned(), package }));
    };
    for (job, lock) in &pins.images {
        add(job, search.for_image(lock).await?);
    }
    for (job, lock) in pins.hyperkubes() {
        add(job, search.for_hyperkube(lock).await?);
    }
    Ok(updates)
}
