//! The last job of a release. It checks every receipt, writes `release.json` and moves the
//! pointers.

use anyhow::Result;
use futures_util::future::try_join_all;
use kbake_common::progress::Progress;
use kbake_common::scratch::Scratch;
use kbake_common::{atomic, caller, fail, privacy};
use kbake_release::{Item, MirrorOptions, Route};

use super::build::{Build, point_at_build};
use super::jobs::Job;
use super::lock;
use super::receipt::{Lookup, Receipt};
use super::record::{self, Record};
use super::setting_names::ONLY;
use super::{previous, signatures, stored};

pub(crate) const ID: &str = "finish";
pub(crate) const DESCRIPTION: &str = "check every receipt, write release.json, move the pointers";

/// Reads every job's receipt. Fails unless each exists and everything that it lists is still
/// published.
pub(super) async fn collect(build: &Build, jobs: &[Job]) -> Result<Vec<Receipt>> {
    let found = try_join_all(jobs.iter().map(|job| Receipt::find(build, &job.id))).await?;
    let (mut receipts, mut faults) = (Vec::new(), String::new());
    for (job, lookup) in jobs.iter().zip(found) {
        match lookup {
            Lookup::Good(receipt) => receipts.push(*receipt),
            Lookup::Absent => faults += &format!("\n{}: it has left no receipt", job.id),
            Lookup::Stale(why) => faults += &format!("\n{}: {why}", job.id),
        }
    }
    if !faults.is_empty() {
        fail!("{} is not complete, so no pointer has moved:{faults}", build.folder();
            "run each of them with {ONLY} and this {}", lock::FILE);
    }
    Ok(receipts)
}

pub(super) async fn run(build: &Build, receipts: &[Receipt]) -> Result<()> {
    // Try every pointer in a dry run first, so that none moves if one would be refused. The plan's
    // check of the markers may be hours old.
    check_markers(build).await?;
    point_at_images(build, receipts, true).await?;
    move_tags(build, receipts, true).await?;
    try_join_all(receipts.iter().map(|receipt| receipt.check_stored(build))).await?;
    publish_record(build, receipts).await?;

    // Move the tags first: most registries reveal that a tag is immutable only when it is pushed.
    move_tags(build, receipts, false).await?;
    move_build_markers(build, false).await?;
    point_at_images(build, receipts, false).await?;
    move_markers(build, false).await
}

/// Fails if `build.txt` or a marker names a newer build or version than this one.
pub(super) async fn check_markers(build: &Build) -> Result<()> {
    tokio::try_join!(move_build_markers(build, true), move_markers(build, true)).map(drop)
}

async fn move_tags(build: &Build, receipts: &[Receipt], dry_run: bool) -> Result<()> {
    let tags = receipts.iter().flat_map(|it| &it.outputs.containers).filter_map(|image| {
        let source = image.name.clone().with_digest(image.digest);
        Some(Route { source, destination: image.pointer.clone()? })
    });
    build
        .context
        .mirror(&Vec::from_iter(tags), MirrorOptions { dry_run, ..MirrorOptions::default() })
        .await
        .map(drop)
}

/// Moves the pointers of every image in every cloud.
async fn point_at_images(build: &Build, receipts: &[Receipt], dry_run: bool) -> Result<()> {
    let published = receipts.iter().flat_map(|receipt| receipt.outputs.published(build));
    let moves = published.map(|it| async move {
        it.target.point(&it.image, it.value, build.context.rollback, dry_run).await
    });
    try_join_all(moves).await.map(drop)
}

async fn move_build_markers(build: &Build, dry_run: bool) -> Result<()> {
    let (id, rollback) = (build.id(), build.context.rollback);
    for version in build.versions() {
        let stores = build.context.stores.iter();
        try_join_all(stores.map(|store| point_at_build(store, version, id, rollback, dry_run)))
            .await?;
    }
    Ok(())
}

async fn move_markers(build: &Build, dry_run: bool) -> Result<()> {
    for (.., marker) in build.markers()? {
        let stores = build.context.stores.iter();
        try_join_all(stores.map(|store| store.mark(&marker, build.context.rollback, dry_run)))
            .await?;
    }
    Ok(())
}

/// The permissions that the lock and the published files have in common.
///
/// The record lists each file's digest, from which a short secret could be guessed.
fn record_readers(build: &Build, receipts: &[Receipt]) -> Result<u32> {
    let mut readers = privacy::readers(&fs_err::metadata(lock::FILE)?);
    for store in &build.context.stores {
        for receipt in receipts {
            readers &= store.readers_of(&receipt.outputs.files)?;
        }
    }
    Ok(readers)
}

async fn publish_record(build: &Build, receipts: &[Receipt]) -> Result<()> {
    let mut record = Record::new(build, receipts, previous::find(build).await?)?;
    if let Some(changes) = record.changes.as_ref().filter(|changes| !changes.is_empty()) {
        let tables = changes.tables();
        build.context.printer.info(&format!(
            "Changed since {}:\n{}",
            changes.since,
            tables.trim_end()
        ));
    }
    let folder = &build.context.config.top.output;
    // Upload from a scratch folder, since `output` may hold other files, or be the folder of the
    // lock.
    let staged = Scratch::new()?;
    let readers = record_readers(build, receipts)?;
    let lock_text = stored::render(&build.lock)?;
    atomic::write_restricted(&staged.path().join(lock::FILE), &lock_text, readers)?;
    let notes = record.notes();
    for (name, text) in [(lock::FILE, &lock_text), (record::NOTES, &notes)] {
        record.documents.push(Item::of_bytes(format!("{}/{name}", build.folder()), text));
    }
    caller::create_folder(folder)?;
    let texts = [(record::JSON, stored::render(&record)?), (record::NOTES, notes)];
    for (name, text) in &texts {
        atomic::write_restricted(&staged.path().join(name), text, readers)?;
    }
    signatures::sign(build, receipts, staged.path(), readers).await?;
    for (name, text) in texts {
        atomic::write_restricted(&folder.join(name), text, readers)?;
    }
    // Replace any earlier upload: `release.json` changes if a rerun has had to publish a lost image
    // again.
    for version in build.versions() {
        let folder = format!("{version}/{}", build.id());
        build.context.send(&[staged.path().to_owned()], &folder, true, &|_, _| Ok(())).await?;
    }
    Ok(())
}
