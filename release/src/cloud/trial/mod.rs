//! The trial: starts one machine from an image, reads its verdict from the console, and removes it.
//!
//! It needs no SSH and no open port. The machine runs overlays/data/verify/trial.sh.

mod console;
mod launch;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures_util::future::try_join_all;
use kbake_common::error::{self, Advise};
use kbake_common::progress::Progress;
use serde::Serialize;

pub(super) use self::console::{BadImage, blame};
use self::launch::Expected;
pub(super) use self::launch::{Launch, MARK};
use super::cloud_image::CloudImage;
use super::label;
use crate::setting_names::TEST_TIMEOUT;
use crate::wait::until;

/// How long a trial's machine has to give its verdict, unless the user says otherwise.
pub const DEFAULT_TRIAL_TIMEOUT: Duration = Duration::from_mins(20);

/// A cloud's calls on the machines of trials, with the machine type and network already chosen.
#[async_trait]
pub(super) trait Machines: Send + Sync {
    /// The machines that have the tag [`MARK`].
    async fn trials(&self) -> Result<Vec<Machine>>;

    /// Starts a machine with the tag [`MARK`], and returns its id. Its disks must be deleted with it.
    async fn start(&self, launch: &Launch) -> Result<String>;

    /// The machine's latest console output, which is empty until it runs. Fails if it never will.
    async fn console(&self, id: &str) -> Result<String>;

    /// Removes the machine if it is still there, and waits until it has gone.
    async fn remove(&self, id: &str) -> Result<()>;
}

pub(super) struct Machine {
    pub(super) id: String,
    /// The value of its tag [`MARK`].
    pub(super) name: String,
}

/// The result of a trial that an image has passed, or of a dry run.
#[derive(Debug, Clone, Serialize)]
pub struct TrialResult {
    /// The image's id.
    pub image: String,
    /// The id that the machine had. A dry run starts none.
    pub machine: Option<String>,
    /// The time from the machine's start to its verdict.
    pub seconds: u64,
}

/// Fails unless a machine started from `image` reports within `timeout` that it is a healthy node.
pub(super) async fn run(
    machines: &dyn Machines,
    image: &CloudImage,
    timeout: Duration,
    progress: &dyn Progress,
) -> Result<TrialResult> {
    let kubernetes = &image.label().context("the image has lost kbake's tags")?.kubernetes;
    let expected = Expected { kubernetes, secure_boot: label::has_secure_boot(&image.tags) };
    let launch = Launch::new(&image.id, &expected, timeout)?;
    for Machine { id, name } in machines.trials().await? {
        if launch.supersedes(&name) {
            progress
                .info(&format!("Removing the machine {id}, which an earlier trial left behind"));
            machines.remove(&id).await?;
        }
    }

    let _task = progress.task(&format!("Starting a machine from {}", image.id), None);
    let mut reminder = BillingReminder { progress, machine: Some(&launch.name) };
    let started = machines.start(&launch).await;
    let machine = started.as_ref().ok().cloned();
    let verdict = async { await_verdict(machines, &started?, &launch.name, timeout).await }.await;
    let removed = remove(machines, &launch.name, machine.as_deref()).await;
    if removed.is_ok() {
        reminder.machine = None;
    }

    let elapsed = verdict.map_err(|failure| match error::find::<BadImage>(&failure) {
        Some(_) => failure.context(format!("{} has failed its trial", image.id)),
        None => failure.context(format!("cannot complete the trial of {}", image.id)),
    })?;
    removed.context("the trial has passed, but its machine could not be removed")?;
    Ok(TrialResult { image: image.id.clone(), machine, seconds: elapsed.as_secs() })
}

/// Returns how long the machine took to pass.
async fn await_verdict(
    machines: &dyn Machines,
    id: &str,
    name: &str,
    timeout: Duration,
) -> Result<Duration> {
    let start = Instant::now();
    let look = || async { console::verdict(&machines.console(id).await?, name) };
    if until(timeout, look).await?.is_some() {
        return Ok(start.elapsed());
    }
    let what = format!("it gave no verdict in {} s", timeout.as_secs());
    let hint =
        format!("check that cloud-init gets its user data in this cloud, or raise {TEST_TIMEOUT}");
    Err(blame(&what, &machines.console(id).await?).hint(hint))
}

/// Removes the trial's machine by its id, as a new one may not be listed yet, and then by its
/// name, as a request whose reply was lost may have started a second one.
async fn remove(machines: &dyn Machines, name: &str, id: Option<&str>) -> Result<()> {
    if let Some(id) = id {
        machines.remove(id).await?;
    }
    let listed = machines.trials().await?;
    let same_name = listed.iter().filter(|machine| machine.name == name);
    try_join_all(Vec::from_iter(same_name.map(|machine| machines.remove(&machine.id))))
        .await
        .map(drop)
}

/// Warns of a machine that has not been removed when the trial ends, even if Ctrl-C ends it.
struct BillingReminder<'a> {
    progress: &'a dyn Progress,
    /// The machine's name, until it has been removed.
    machine: Option<&'a str>,
}

impl Drop for BillingReminder<'_> {
    fn drop(&mut self) {
        if let Some(name) = self.machine {
            self.progress.warn(&format!("the machine {name} may still be there, and be billed; the next trial of this image removes it"));
        }
    }
}
