//! The baked image that one run publishes, and the options that are the same for every cloud.

use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use kbake_common::error::Report;
use kbake_common::image::Image;
use kbake_common::progress::Progress;
use kbake_common::reject;
use kbake_common::task::blocking;
use tokio::sync::OnceCell;

use super::label::{self, Tags, TrialState};
use super::raw_disk::RawDiskFile;
use super::trial_record::TrialRecord;
use crate::store::content::Content;

/// What to publish, and how.
pub struct Publish {
    /// The contents of `image.json`.
    pub image: Image,
    /// The name of the image's `[[image]]` table, if a release publishes it.
    pub release_name: Option<String>,
    /// `None` if the image's folder has no disk, which will do if the cloud has the image already.
    pub raw_disk: Option<Arc<RawDiskFile>>,
    /// Opens the disk in the cloud's format, and checks it against `image`. It may block.
    pub open_disk: Arc<dyn Fn() -> Result<File> + Send + Sync>,
    /// Shares nothing until the image has passed a trial.
    pub test: bool,
    /// How long the trial's machine has to give its verdict.
    pub test_timeout: Duration,
    /// The file that remembers the trials in this cloud that the disk has not passed.
    pub trial_record: PathBuf,
    /// Publishes to the places that pass their checks, even if others fail theirs.
    pub keep_going: bool,
    /// The refusals that the user has lifted.
    pub overrides: Overrides,
    /// Makes every check, and changes nothing.
    pub dry_run: bool,
}

/// Lets a run do what kbake refuses by default.
#[derive(Debug, Clone, Copy)]
pub struct Overrides {
    /// The pointer may move to an older image, or away from one that kbake did not publish.
    pub rollback: bool,
    /// The pointer may move to an image of another architecture or distro.
    pub retarget_pointer: bool,
    /// An image may be shared and pointed at although it has not passed its trial.
    pub ignore_failed_checks: bool,
}

/// The options of one run, with the work on the disk that all places share.
pub(super) struct LocalImage<'a> {
    pub(super) options: &'a Publish,
    pub(super) trial_record: TrialRecord<'a>,
    converted_disk: OnceCell<Content>,
    /// The comparison of the raw disk with its digest, which runs beside an upload of that disk.
    verification: OnceLock<Shared<BoxFuture<'static, Result<(), Report>>>>,
}

impl<'a> LocalImage<'a> {
    pub(super) fn new(options: &'a Publish, progress: &'a dyn Progress) -> Result<Self> {
        let digest = options.image.disk.digest;
        Ok(Self {
            options,
            trial_record: TrialRecord::load(&options.trial_record, digest, progress)?,
            converted_disk: OnceCell::new(),
            verification: OnceLock::new(),
        })
    }

    /// The disk in the cloud's format, which the first call converts and verifies.
    pub(super) async fn disk(&self) -> Result<&Content> {
        let open = self.options.open_disk.clone();
        self.converted_disk.get_or_try_init(|| blocking(move || Content::of_open(open()?))).await
    }

    /// The raw disk. The first call starts to verify it: await [`Self::raw_disk_verified`] before relying on it.
    pub(super) fn raw_disk(&self) -> Result<&Arc<RawDiskFile>> {
        let Some(disk) = &self.options.raw_disk else {
            reject!("the image's folder has no {}", self.options.image.disk.file;
                "keep the disk beside its image.json");
        };
        self.verification.get_or_init(|| {
            let disk = disk.clone();
            let verification = blocking(move || disk.verify())
                .map(|verified| verified.map_err(|error| Report::from(&error)))
                .boxed()
                .shared();
            tokio::spawn(verification.clone());
            verification
        });
        Ok(disk)
    }

    /// If this run has used the raw disk, waits until that is known to match its digest.
    pub(super) async fn raw_disk_verified(&self) -> Result<()> {
        let Some(verification) = self.verification.get() else { return Ok(()) };
        verification.clone().await?;
        self.raw_disk()?.check_unmodified()
    }

    /// kbake's tags for a new import called `name`. With a trial to come, they mark it as not yet passed.
    pub(super) fn tags(&self, name: &str) -> Tags {
        let trial = if self.options.test { TrialState::Pending } else { TrialState::NotRequested };
        self.tags_in_state(name, trial)
    }

    pub(super) fn tags_in_state(&self, name: &str, trial: TrialState) -> Tags {
        let mut tags = label::tags(&self.options.image, name, self.options.release_name.as_deref());
        tags.extend(trial.tags());
        tags
    }
}
