//! Removes a store's old and abandoned builds. It leaves registries and clouds alone.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use kbake_common::error::Report;
use kbake_release::PruneState;
use serde::Serialize;

use super::inventory::{BuildFiles, Source, split_key};
use super::list::{self, BuildState, ListedBuild};
use crate::pipeline::build::build_marker;
use crate::pipeline::config::version_placeholders;
use crate::pipeline::lock::BuildId;
use crate::pipeline::record;

/// A release or a promotion that has written nothing for this long will never finish.
const ABANDONED_AFTER: Duration = Duration::from_hours(24);

/// A build is removed only if neither `keep` nor `older_than` protects it.
pub(crate) struct Rules {
    /// How many of the newest finished builds to keep in each of [`families`].
    pub(crate) keep: usize,
    /// Keeps every build with a file that was written more recently than this.
    pub(crate) older_than: Duration,
    pub(crate) dry_run: bool,
}

#[derive(Serialize)]
pub(crate) struct PrunedBuild {
    pub(crate) build: String,
    pub(crate) size: u64,
    #[serde(rename = "fate")]
    pub(crate) state: PruneState,
    pub(crate) reason: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) error: Option<Report>,
}

enum Decision {
    Keep(String),
    Remove(&'static str),
}

/// Prunes the store, and returns its builds, the newest first.
pub(crate) async fn prune(source: &Source, rules: &Rules) -> Result<Vec<PrunedBuild>> {
    let inventory = source.inventory().await?;
    let (now, mut newer, mut pruned) = (Timestamp::now(), BTreeMap::new(), Vec::new());
    for build in list::describe_all(source, &inventory, &[]).await {
        let files = &inventory.builds[&build.build];
        let is_among_newest = count_in_families(&build, &mut newer) < rules.keep;
        let (state, reason, error) = match rules.decide(&build, files, is_among_newest, now) {
            Decision::Keep(reason) => (PruneState::Kept, reason, None),
            Decision::Remove(reason) => match remove(source, files, rules.dry_run).await {
                Ok(Some(objection)) => (PruneState::Kept, objection, None),
                Ok(None) if rules.dry_run => (PruneState::ToRemove, reason.into(), None),
                Ok(None) => (PruneState::Removed, reason.into(), None),
                Err(error) => (PruneState::Failed, reason.into(), Some(Report::from(&error))),
            },
        };
        pruned.push(PrunedBuild { build: build.build, size: build.size, state, reason, error });
    }
    Ok(pruned)
}

impl Rules {
    fn decide(
        &self,
        build: &ListedBuild,
        files: &BuildFiles,
        is_among_newest: bool,
        now: Timestamp,
    ) -> Decision {
        // A build whose store gives no times is never old.
        let age =
            files.last_written().and_then(|time| Duration::try_from(now.duration_since(time)).ok());
        let is_older = |limit| age.is_some_and(|age| age >= limit);
        if let Some(pointer) = build.pointers.first() {
            Decision::Keep(format!("named by {pointer}"))
        } else if build.state == BuildState::Unreadable {
            Decision::Keep("its release.json cannot be read".into())
        } else if is_among_newest {
            Decision::Keep(format!("among the newest {}", self.keep))
        } else if files.has_open_writes() && !is_older(ABANDONED_AFTER) {
            Decision::Keep("may still be written".into())
        } else if !is_older(self.older_than) {
            Decision::Keep("not old enough".into())
        } else if build.state == BuildState::Finished {
            Decision::Remove("old, and not in use")
        } else {
            Decision::Remove("abandoned")
        }
    }
}

/// A minor version of Kubernetes, and the name of an image or none.
type Family = (String, Option<String>);

/// Builds take each other's place only within a family: each minor version has one for the build as
/// a whole, and one for each name of an image.
fn families(build: &ListedBuild) -> BTreeSet<Family> {
    let minor = |version: &str| version_placeholders(version)[1].1.to_owned();
    let whole = build.versions.iter().map(|version| (minor(version), None));
    let images = build.images.iter().map(|it| (minor(&it.kubernetes), Some(it.name.clone())));
    whole.chain(images).collect()
}

/// Adds a usable `build` to the counts of `newer` ones. Returns how many are newer in the family
/// that has the fewest.
fn count_in_families(build: &ListedBuild, newer: &mut BTreeMap<Family, usize>) -> usize {
    let mut fewest = usize::MAX;
    if matches!(build.state, BuildState::Current | BuildState::Finished) {
        for family in families(build) {
            let count = newer.entry(family).or_default();
            fewest = fewest.min(*count);
            *count += 1;
        }
    }
    fewest
}

/// Removes the build's files, or returns why it must stay after all.
async fn remove(source: &Source, build: &BuildFiles, dry_run: bool) -> Result<Option<String>> {
    if let Some(objection) = objection(source, build).await? {
        return Ok(Some(objection));
    }
    if dry_run {
        return Ok(None);
    }
    // The receipts go first, so that a release of this build trusts none of its files any more.
    // `release.json` goes last, so that the next prune still sees what a killed one was removing.
    let mut stages = [Vec::new(), Vec::new(), Vec::new()];
    for key in build.files.iter().map(|file| &*file.key) {
        let stage = match split_key(key) {
            Some((.., path)) if path.starts_with("receipts/") => 0,
            Some((.., record::JSON)) => 2,
            _ => 1,
        };
        stages[stage].push(key);
    }
    for version in &build.versions {
        source.store.abort_uploads(&format!("{version}/{}/", build.id)).await?;
    }
    for keys in stages {
        source.store.remove(&keys).await?;
    }
    Ok(None)
}

/// Looks at the build once more, since a rollback or a rerun may have come after the listing.
async fn objection(source: &Source, build: &BuildFiles) -> Result<Option<String>> {
    for version in &build.versions {
        let folder = format!("{version}/{}/", build.id);
        let last_upload = source.store.last_upload_activity(&folder).await?;
        if last_upload.is_some_and(|time| time > Timestamp::now() - ABANDONED_AFTER) {
            return Ok(Some("has an upload in progress".into()));
        }
        for file in source.store.list(&folder).await? {
            if build.find(&file.key).is_none_or(|before| before.written != file.written) {
                return Ok(Some("is being written".into()));
            }
        }
        let pointer = build_marker(version);
        match source.store.read_text(&pointer).await?.map(|text| text.parse::<BuildId>()) {
            Some(Ok(id)) if id == build.id => return Ok(Some(format!("named by {pointer}"))),
            Some(Err(_)) => return Ok(Some(format!("{pointer} is damaged, and may mean it"))),
            _ => {}
        }
    }
    Ok(None)
}
