//! Everything before the slow part: settles the lock, lists the jobs, and checks what they need.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use kbake_common::atomic;
use kbake_common::error::nearest;
use kbake_common::progress::Progress;
use kbake_common::reject;

use super::file::without_secrets;
use super::jobs::{self, Job, Pinning};
use super::lock::{self, Pins, ReleaseLock, Update, Version};
use super::workplace::Workplace;
use super::{Args, amis, finish, stored};

pub(super) struct Plan {
    pub(super) place: Workplace,
    pub(super) lock: ReleaseLock,
    /// The release's own version of Kubernetes.
    pub(super) version: String,
    pub(super) jobs: Vec<Job>,
}

/// What each value of `kubernetes` in the file stands for.
pub(super) struct Versions(BTreeMap<String, Version>);

impl Versions {
    /// The version of `written`, and what to fetch for it.
    pub(super) fn of(&self, written: &str) -> Result<(String, String)> {
        let found = self.0.get(&without_secrets(written));
        let Version { version, marker } = found.context("the lock lacks a version")?;
        Ok((version.clone(), if *marker { version } else { written }.to_owned()))
    }
}

impl Plan {
    pub(super) async fn settle(mut place: Workplace, args: &Args) -> Result<Self> {
        let old = match ReleaseLock::load() {
            Err(_) if args.update == Some(Update::All) => None,
            old => old?,
        };
        if old.is_none() && args.only.is_some() {
            reject!("there is no {}, which --only follows", lock::FILE;
                "write it once with --plan, and give that file to every job");
        }
        // From here on, no update means that there is a lock, which is followed.
        let update = if old.is_some() { args.update } else { Some(Update::All) };
        let nothing = Pins::default();
        let kept = old.as_ref().filter(|_| update != Some(Update::All));
        let kept = kept.map_or(&nothing, |old| &old.pins);
        let settings = place.file.settings();
        if let (Some(old), None) = (&old, update) {
            old.check_unedited()?;
            lock::follow(&old.pins.settings, &settings)
                .with_context(|| format!("{} does not fit its lock", args.file.display()))?;
        }

        place.open(args.plan).await?;
        let versions = resolve(&place, kept, update).await?;
        let (version, _) = versions.of(&place.file.top.kubernetes)?;
        let mut jobs = jobs::list(&place.file, &versions)?;
        check_ids(&jobs, args.only.as_deref())?;
        amis::check_names(&place.file, &jobs)?;

        let pins = Pins { settings, kubernetes: versions.0, ..Pins::default() };
        let mut pinning = Pinning { place: &place, old: kept, update, new: pins };
        for job in jobs.iter_mut().filter(|job| args.only.as_ref().is_none_or(|id| *id == job.id)) {
            let checked = job.pin(&mut pinning).await;
            checked.with_context(|| format!("cannot plan {}, from {}", job.id, job.place))?;
        }
        let (pins, old_build) = (pinning.new, old.as_ref().map(|old| old.build));
        let lock = match old.filter(|_| update.is_none()) {
            Some(followed) => followed,
            None => ReleaseLock::new(pins, old_build)?,
        };

        let plan = Self { place, lock, version, jobs };
        finish::check_markers(&plan).await?;
        if old_build != Some(plan.lock.build) {
            atomic::write(Path::new(lock::FILE), stored::render(&plan.lock)?)?;
            plan.place.printer.info(&format!("Wrote {} for {}", lock::FILE, plan.folder()));
        } else if update.is_some() {
            plan.place.printer.info(&format!("Nothing has changed since {}", plan.folder()));
        }
        Ok(plan)
    }

    /// The job that all others wait for, if there is one.
    pub(super) fn first_job(&self) -> Option<&Job> {
        self.jobs.iter().find(|job| job.comes_first())
    }

    /// `VERSION/BUILD-ID`, below each destination.
    pub(super) fn folder(&self) -> String {
        format!("{}/{}", self.version, self.lock.build)
    }
}

async fn resolve(place: &Workplace, old: &Pins, update: Option<Update>) -> Result<Versions> {
    let images = place.file.images()?.into_iter().filter_map(|(_, _, keys)| keys.kubernetes);
    let mut versions = BTreeMap::new();
    for written in images.chain([place.file.top.kubernetes.clone()]) {
        let key = without_secrets(&written);
        // A tarball may have been replaced, which is an edit. A marker that has moved is not.
        let kept = old.kubernetes.get(&key).filter(|it| it.marker || update.is_none());
        let version = match versions.get(&key).or(kept) {
            Some(known) => Version::clone(known),
            None => {
                let progress = Arc::new(place.printer.clone());
                let found = kbake_bake::resolve_kubernetes(&written, progress).await?;
                Version { marker: found.spec != written, version: found.version }
            }
        };
        versions.insert(key, version);
    }
    Ok(Versions(versions))
}

fn check_ids(jobs: &[Job], only: Option<&str>) -> Result<()> {
    let mut seen = HashMap::new();
    for job in jobs {
        if let Some(first) = seen.insert(&job.id, &job.place) {
            reject!("{first} and {} both make the job {}", job.place, job.id;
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
