//! The trial: starts one machine from an image, reads its verdict off the console, and removes it.
//!
//! It needs no SSH and no open port. The machine runs overlays/data/verify/trial.sh.

mod console;
mod launch;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures_util::future::try_join_all;
use kbake_common::error::Advise;
use kbake_common::progress::Progress;
use serde::Serialize;

#[cfg(feature = "azure")]
pub(super) use self::console::blame;
pub(super) use self::launch::{Launch, MARK};
use super::label::Label;
use crate::setting_names::TEST_TIMEOUT;
use crate::wait::until;

/// How long a machine has to give its verdict, unless the user says otherwise.
pub(super) const TIME_LIMIT: Duration = Duration::from_mins(20);

/// A cloud's calls on the machines of trials, in one place that has passed its checks.
#[async_trait]
pub(super) trait Machines: Send + Sync {
    /// Those that have the tag [`MARK`].
    async fn trials(&self) -> Result<Vec<Machine>>;

    /// Starts a machine with that tag, and returns its id. All that it makes must go with the machine.
    async fn start(&self, launch: &Launch) -> Result<String>;

    /// The end of what it has printed, which is nothing at first. Fails if it will never run.
    async fn console(&self, id: &str) -> Result<String>;

    /// Removes it if it is there, and waits until it has gone.
    async fn remove(&self, id: &str) -> Result<()>;
}

pub(super) struct Machine {
    pub(super) id: String,
    /// The value of its tag.
    pub(super) name: String,
}

/// A trial that an image has passed.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Tested {
    /// The image's id.
    pub image: String,
    /// The id that the machine had. A dry run starts none.
    pub machine: Option<String>,
    /// From its start to its verdict.
    pub seconds: u64,
}

impl Tested {
    pub(super) fn planned(image: &str) -> Self {
        Self { image: image.to_owned(), machine: None, seconds: 0 }
    }
}

/// Fails unless a machine from `image` shows within `limit` that it is a sound node.
pub(super) async fn run(
    machines: &dyn Machines,
    (image, label): (&str, &Label),
    limit: Duration,
    progress: &dyn Progress,
) -> Result<Tested> {
    let launch = Launch::new(image, label, limit)?;
    let mut left = machines.trials().await?;
    left.retain(|machine| launch.supersedes(&machine.name));
    for Machine { id, .. } in &left {
        progress.info(&format!("Removing the machine {id}, which an earlier trial has left"));
        machines.remove(id).await?;
    }

    let _task = progress.task(&format!("Starting a machine from {image}"), None);
    let mut reminder = Reminder { progress, name: Some(&launch.name) };
    let mut started = None;
    let tried = async {
        let id = started.insert(machines.start(&launch).await?);
        let start = Instant::now();
        await_verdict(machines, id, &launch.name, limit).await?;
        Ok(Tested {
            image: image.to_owned(),
            machine: Some(id.clone()),
            seconds: start.elapsed().as_secs(),
        })
    };
    let tried: Result<_> = tried.await;
    let removed = remove(machines, &launch.name, started).await;
    if removed.is_ok() {
        reminder.name = None;
    }
    let tested = tried.with_context(|| format!("{image} has failed its trial"))?;
    removed.context("the trial has passed, but its machine could not be removed").map(|()| tested)
}

async fn await_verdict(
    machines: &dyn Machines,
    id: &str,
    name: &str,
    limit: Duration,
) -> Result<()> {
    let look = || async { console::verdict(&machines.console(id).await?, name) };
    if until(limit, look).await?.is_some() {
        return Ok(());
    }
    let late = console::blame(
        &format!("it gave no verdict in {} s", limit.as_secs()),
        &machines.console(id).await?,
    );
    Err(late
        .hint(format!("see whether cloud-init gets its user data there, or raise {TEST_TIMEOUT}")))
}

/// A start whose reply was lost may have made a machine too, and a new one may not be listed yet.
async fn remove(machines: &dyn Machines, name: &str, started: Option<String>) -> Result<()> {
    if let Some(id) = started {
        machines.remove(&id).await?;
    }
    let others = machines.trials().await?;
    let removals = others.iter().filter(|it| it.name == name).map(|it| machines.remove(&it.id));
    try_join_all(Vec::from_iter(removals)).await.map(drop)
}

/// Tells the user of a machine that is still there when the trial ends or is interrupted.
struct Reminder<'a> {
    progress: &'a dyn Progress,
    name: Option<&'a str>,
}

impl Drop for Reminder<'_> {
    fn drop(&mut self) {
        if let Some(name) = self.name {
            self.progress.warn(&format!("the machine {name} may still be there, and be billed; the next trial of this image removes it"));
        }
    }
}
