//! Everything before the slow part: settles the lock, lists the jobs, and checks what they need.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context as _, Result};
use kbake_common::error::nearest;
use kbake_common::progress::Progress;
use kbake_common::{atomic, reject};

use super::build::Build;
use super::changes::Changes;
use super::context::Context;
use super::jobs::{self, Job, Pinning};
use super::lock::{self, BuildId, Pins, ReleaseLock};
use super::setting_names::{ONLY, PLAN};
use super::{finish, stored, versions};
use crate::options::release::{RunOptions, Update};

pub(crate) struct Plan {
    pub(crate) build: Build,
    pub(crate) jobs: Vec<Job>,
    /// What an update has changed of the lock that was there.
    pub(crate) changes: Option<Changes>,
    /// Whether the lock on the disk is an older one, which a dry run has left as it was.
    pub(crate) is_unsaved: bool,
}

impl Plan {
    pub(crate) async fn settle(mut context: Context, options: &RunOptions) -> Result<Self> {
        let old = read_lock(options)?;
        // From here on, no update means that there is a lock, which is followed.
        let update = if old.is_some() { options.update } else { Some(Update::All) };
        let settings = context.config.settings();
        if let (Some(old), None) = (&old, update) {
            old.check_unedited()?;
            lock::follow(&old.pins.settings, &settings)
                .with_context(|| format!("{} does not fit its lock", options.file.display()))?;
        }
        let kept = old.as_ref().filter(|_| update != Some(Update::All));
        let kept = kept.map(|old| old.pins.clone()).unwrap_or_default();

        context.open_stores(options.only_plans()).await?;
        let versions = versions::resolve(&context, &kept, update).await?;
        let (version, _) = versions.of(&context.config.top.kubernetes)?;
        let mut others = versions::others(&context.config, &versions)?;
        others.retain(|(version, _)| update.is_some() || kept.other_versions.contains(version));
        let mut jobs = jobs::list(&context.config, &versions, &others)?;
        check_ids(&jobs, options.only.as_deref())?;
        check_claims(&context, &jobs)?;

        let other_versions = others.into_iter().map(|(version, _)| version).collect();
        let new = Pins { settings, kubernetes: versions.0, other_versions, ..Pins::default() };
        let pinning = Pinning { context: &context, old: &kept, update, new };
        let pins = pin_jobs(&mut jobs, options.only.as_deref(), pinning).await?;
        let old_build = old.as_ref().map(|old| old.build);
        let lock = match old.as_ref().filter(|_| update.is_none()) {
            Some(followed) => followed.clone(),
            None => ReleaseLock::new(pins, old_build)?,
        };
        let is_new = old_build != Some(lock.build);
        let changes = old.filter(|_| is_new).map(|old| Changes::between(&old, &lock));

        let build = Build { context, lock, version };
        finish::check_markers(&build).await?;
        let is_unsaved = is_new && options.dry_run && Path::new(lock::FILE).exists();
        if update.is_some() && !is_unsaved {
            save_lock(&build, old_build)?;
        }
        Ok(Self { build, jobs, changes, is_unsaved })
    }

    /// The job that all others wait for, if there is one.
    pub(crate) fn first_job(&self) -> Option<&Job> {
        self.jobs.iter().find(|job| job.comes_first())
    }
}

fn read_lock(options: &RunOptions) -> Result<Option<ReleaseLock>> {
    let lock = match ReleaseLock::load() {
        // Nothing of it would be kept anyway.
        Err(_) if options.update == Some(Update::All) => None,
        lock => lock?,
    };
    if lock.is_none() && options.only.is_some() {
        reject!("there is no {}, which {ONLY} follows", lock::FILE;
            "write it once with {PLAN}, and give that file to every job");
    }
    Ok(lock)
}

fn save_lock(build: &Build, old_build: Option<BuildId>) -> Result<()> {
    let printer = &build.context.printer;
    if old_build == Some(build.id()) {
        printer.info(&format!("Nothing has changed since {}", build.folder()));
    } else {
        atomic::write(Path::new(lock::FILE), stored::render(&build.lock)?)?;
        printer.info(&format!("Wrote {} for {}", lock::FILE, build.folder()));
    }
    Ok(())
}

/// Checks and pins every job, or `only` one.
async fn pin_jobs(jobs: &mut [Job], only: Option<&str>, mut pinning: Pinning<'_>) -> Result<Pins> {
    for job in jobs.iter_mut().filter(|job| only.is_none_or(|id| id == job.id)) {
        let checked = job.pin(&mut pinning).await;
        checked.with_context(|| format!("cannot plan {}, from {}", job.id, job.position))?;
    }
    Ok(pinning.new)
}

fn check_ids(jobs: &[Job], only: Option<&str>) -> Result<()> {
    let mut seen = HashMap::new();
    for job in jobs {
        if let Some(first) = seen.insert(&job.id, &job.position) {
            reject!("{first} and {} both make the job {}", job.position, job.id;
                "give each image of one version its own `name`, and each [[addons]] its own `region`");
        }
    }
    let ids = Vec::from_iter(jobs.iter().map(|job| &*job.id).chain([finish::ID]));
    let Some(unknown) = only.filter(|id| !ids.contains(id)) else { return Ok(()) };
    match nearest(unknown, ids.iter().copied()) {
        Some(near) => reject!("there is no job {unknown:?}"; "did you mean {near}?"),
        None => reject!("there is no job {unknown:?}"; "the jobs are {}", ids.join(", ")),
    }
}

/// Refuses a name or a pointer in a cloud that two images would take from each other.
fn check_claims(context: &Context, jobs: &[Job]) -> Result<()> {
    for (kind, target) in &context.targets {
        let mut taken = HashMap::new();
        for (id, image) in jobs.iter().filter_map(|job| Some((&job.id, job.image()?))) {
            for claim in target.claims(&image)? {
                if let Some(first) = taken.insert(claim.clone(), id) {
                    reject!("{first} and {id} would both have the {claim}";
                        "tell them apart in {} with {{name}}, and {{minor}} or {{version}}", kind.section.title());
                }
            }
        }
    }
    Ok(())
}
