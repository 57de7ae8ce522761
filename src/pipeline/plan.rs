//! Plans a release: reads or writes the lock, lists the jobs, and checks their inputs before any of
//! them runs.

use std::collections::HashMap;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context as _, Result};
use kbake_common::error::{Report, nearest};
use kbake_common::progress::Progress;
use kbake_common::{atomic, privacy, reject};

use super::build::Build;
use super::changes::Changes;
use super::context::Context;
use super::jobs::{self, Job, Pinning};
use super::lock::{self, BuildId, Pins, ReleaseLock, UPDATE_HINT};
use super::setting_names::{ONLY, PLAN};
use super::target::check_claims;
use super::{finish, signatures, stored, versions};
use crate::options::release::{RunOptions, Update};

pub(crate) struct Plan {
    pub(crate) build: Build,
    pub(crate) jobs: Vec<Job>,
    /// What `--update` has changed in the existing lock, if the run only plans.
    pub(crate) changes: Option<Changes>,
    /// Whether the lock has changed and was not saved, because this is a dry run.
    pub(crate) is_unsaved: bool,
}

impl Plan {
    pub(crate) async fn new(context: Context, options: &RunOptions) -> Result<Self> {
        let plan = Self::settle(context, options).await;
        if options.rollback { plan.map_err(advise_restoring) } else { plan }
    }

    async fn settle(mut context: Context, options: &RunOptions) -> Result<Self> {
        let is_finishing = options.only.as_ref().is_none_or(|id| id == finish::ID);
        context.signing_key = signatures::open_key(&context, options, is_finishing).await?;
        let old = read_lock(options)?;
        // A release without a lock pins everything afresh. So below, `None` means that a lock is
        // being followed.
        let update = if old.is_some() { options.update } else { Some(Update::All) };
        let settings = context.config.settings();
        if let (Some(old), None) = (&old, update) {
            old.check_unedited()?;
            lock::require_unchanged(&old.pins.settings, &settings)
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
        jobs.retain(|job| update.is_some() || job.is_part_of(&kept));
        check_ids(&jobs, options.only.as_deref())?;
        check_claims(&context.targets, &Vec::from_iter(jobs.iter().filter_map(Job::image)))?;

        let old_build = old.as_ref().map(|old| old.build);
        let (build, readers) = if let (Some(lock), None) = (old.clone(), update) {
            let build = Build { context, lock, version };
            let readers = check_inputs(&mut jobs, &build, options).await?;
            (build, readers)
        } else {
            let other_versions = others.into_iter().map(|(version, _)| version).collect();
            let new = Pins { settings, kubernetes: versions.0, other_versions, ..Pins::default() };
            let mut pinning =
                Pinning { context: &context, old: &kept, update, new, readers: privacy::PUBLIC };
            for job in &mut jobs {
                job.pin(&mut pinning).await?;
            }
            let readers = pinning.readers;
            let lock = ReleaseLock::new(pinning.new, old_build)?;
            (Build { context, lock, version }, readers)
        };
        let is_new = old_build != Some(build.id());
        let mut changes = None;
        if let Some(old) = old.filter(|_| is_new && options.only_plans()) {
            changes = Some(Changes::since(&old, &build).await?);
        }

        finish::check_markers(&build).await?;
        let is_unsaved = is_new && options.dry_run && Path::new(lock::FILE).exists();
        if update.is_some() && !is_unsaved {
            save_lock(&build, old_build, readers)?;
        }
        if !options.dry_run {
            restrict_lock(readers)?;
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
        // `--update all` keeps nothing of the old lock, so it can replace a damaged one.
        Err(_) if options.update == Some(Update::All) => None,
        lock => lock?,
    };
    if lock.is_none() && options.only.is_some() {
        reject!("there is no {}, which {ONLY} needs", lock::FILE;
            "write it once with {PLAN}, and give that file to every job");
    }
    Ok(lock)
}

fn save_lock(build: &Build, old_build: Option<BuildId>, readers: u32) -> Result<()> {
    let printer = &build.context.printer;
    if old_build == Some(build.id()) {
        printer.info(&format!("Nothing has changed since {}", build.folder()));
    } else {
        atomic::write_restricted(Path::new(lock::FILE), stored::render(&build.lock)?, readers)?;
        printer.info(&format!("Wrote {} for {}", lock::FILE, build.folder()));
    }
    Ok(())
}

/// Takes away the permissions of the lock that `readers` lacks, which a fresh checkout gives it.
fn restrict_lock(readers: u32) -> Result<()> {
    let mode = fs_err::metadata(lock::FILE)?.permissions().mode();
    let restricted = privacy::restrict_mode(mode, readers);
    if restricted != mode {
        fs_err::set_permissions(lock::FILE, Permissions::from_mode(restricted))
            .with_context(|| format!("{} lists the digest of a private file", lock::FILE))?;
    }
    Ok(())
}

/// Checks that the inputs of the jobs that are to run are those that the build's lock pins, and
/// returns the permissions that their files have in common.
async fn check_inputs(jobs: &mut [Job], build: &Build, options: &RunOptions) -> Result<u32> {
    let Build { context, lock, .. } = build;
    let mut pinning = Pinning {
        context,
        old: &lock.pins,
        update: None,
        new: Pins::default(),
        readers: privacy::PUBLIC,
    };
    for job in jobs.iter_mut().filter(|job| options.only.as_ref().is_none_or(|id| *id == job.id)) {
        // Going back to a published build only moves pointers, so it needs none of its old inputs.
        if !(options.rollback && job.is_done(build).await?) {
            job.pin(&mut pinning).await?;
        }
    }
    Ok(pinning.readers)
}

/// Replaces the hint to make a new build, which is not what a user who is rolling back wants.
fn advise_restoring(error: anyhow::Error) -> anyhow::Error {
    let mut report = Report::from(&error);
    for hint in report.hints.iter_mut().filter(|hint| *hint == UPDATE_HINT) {
        *hint =
            format!("to go back to the build in {}, restore that input as it was then", lock::FILE);
    }
    report.into()
}

fn check_ids(jobs: &[Job], only: Option<&str>) -> Result<()> {
    let mut seen = HashMap::new();
    for job in jobs {
        if let Some(first) = seen.insert(&job.id, &job.position) {
            reject!("{first} and {} both make the job {}", job.position, job.id;
                "give each image of one version its own `name`");
        }
    }
    let ids = Vec::from_iter(jobs.iter().map(|job| &*job.id).chain([finish::ID]));
    let Some(unknown) = only.filter(|id| !ids.contains(id)) else { return Ok(()) };
    match nearest(unknown, ids.iter().copied()) {
        Some(near) => reject!("there is no job {unknown:?}"; "did you mean {near}?"),
        None => reject!("there is no job {unknown:?}"; "the jobs are {}", ids.join(", ")),
    }
}
