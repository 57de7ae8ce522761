//! The last job: once every receipt is good, it records the release and moves the pointers.

use anyhow::Result;
use futures_util::future::try_join_all;
use kbake_common::{atomic, caller, fail};
use kbake_release::Route;

use super::lock::{self, BuildId};
use super::plan::Plan;
use super::receipt::{Receipt, Standing};
use super::record::{self, Record};
use super::{amis, stored};

pub(super) const ID: &str = "finish";
pub(super) const DESCRIPTION: &str = "check every receipt, write release.json, move the pointers";

/// The receipt of every job, each checked against what it lists.
pub(super) async fn collect(plan: &Plan) -> Result<Vec<Receipt>> {
    let found = try_join_all(plan.jobs.iter().map(|job| Receipt::find(plan, &job.id))).await?;
    let (mut receipts, mut faults) = (Vec::new(), String::new());
    for (job, standing) in plan.jobs.iter().zip(found) {
        match standing {
            Standing::Good(receipt) => receipts.push(*receipt),
            Standing::Absent => faults += &format!("\n{}: it has left no receipt", job.id),
            Standing::Stale(why) => faults += &format!("\n{}: {why}", job.id),
        }
    }
    if !faults.is_empty() {
        fail!("{} is not complete, so no pointer has moved:{faults}", plan.folder();
            "run each of them with --only and this {}", lock::FILE);
    }
    Ok(receipts)
}

pub(super) async fn run(plan: &Plan, receipts: &[Receipt]) -> Result<()> {
    let outputs = || receipts.iter().map(|receipt| &receipt.outputs);
    // Hours may have passed. If any pointer would refuse, none is to move.
    check_markers(plan).await?;
    try_join_all(outputs().map(|outputs| amis::point(plan, outputs, true))).await?;
    publish_record(plan, receipts).await?;

    // First, since it alone tells an older build to leave the tags as they are.
    point_at_build(plan, false).await?;
    let tags = outputs().flat_map(|outputs| &outputs.containers).filter_map(|image| {
        let source = image.name.clone().with_digest(image.digest);
        Some(Route { source, destination: image.pointer.clone()? })
    });
    plan.place.mirror(&Vec::from_iter(tags), false).await?;
    try_join_all(outputs().map(|outputs| amis::point(plan, outputs, false))).await?;
    move_markers(plan, false).await
}

/// Fails if a marker names something newer than this build.
pub(super) async fn check_markers(plan: &Plan) -> Result<()> {
    tokio::try_join!(point_at_build(plan, true), move_markers(plan, true)).map(drop)
}

/// The file that names the current build of a version.
pub(super) fn build_marker(plan: &Plan) -> String {
    format!("{}/build.txt", plan.version)
}

async fn point_at_build(plan: &Plan, dry_run: bool) -> Result<()> {
    let (key, build) = (build_marker(plan), plan.lock.build);
    let may_replace = |current: &str| match current.trim().parse::<BuildId>() {
        _ if plan.place.rollback => Ok(()),
        Ok(current) if current.time <= build.time => Ok(()),
        Ok(current) => fail!("it says {current}, which is newer than {build}";
            "use the newer {}, or --rollback to go back to this build", lock::FILE),
        Err(_) => fail!("it holds no build to compare with"; "--rollback replaces it anyway"),
    };
    let text = build.to_string();
    let shelves = plan.place.shelves.iter();
    try_join_all(shelves.map(|shelf| shelf.put(&key, &text, dry_run, may_replace))).await.map(drop)
}

async fn move_markers(plan: &Plan, dry_run: bool) -> Result<()> {
    for (_, marker) in plan.place.file.markers(&plan.version)? {
        let shelves = plan.place.shelves.iter();
        try_join_all(shelves.map(|shelf| shelf.mark(&marker, plan.place.rollback, dry_run)))
            .await?;
    }
    Ok(())
}

async fn publish_record(plan: &Plan, receipts: &[Receipt]) -> Result<()> {
    let (record, folder) = (Record::new(plan, receipts)?, &plan.place.file.top.output);
    // A copy of its own, in case `output` is the folder that holds the lock.
    let staged = tempfile::tempdir()?;
    fs_err::write(staged.path().join(lock::FILE), stored::render(&plan.lock)?)?;
    caller::create_folder(folder)?;
    for (name, text) in [(record::JSON, stored::render(&record)?), (record::NOTES, record.notes())]
    {
        fs_err::write(staged.path().join(name), &text)?;
        atomic::write(&folder.join(name), text)?;
    }
    // The record changes within a build when a lost AMI has been made again.
    plan.place.send(&[staged.path().to_owned()], &plan.folder(), true).await.map(drop)
}
