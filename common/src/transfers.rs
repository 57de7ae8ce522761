//! The limits that all downloads and uploads of one run share.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::error::Advise;
use crate::progress::Progress;
use crate::retry::{self, Fault};
use crate::setting::Setting;

const TIMEOUT: Setting = Setting::new("timeout");

/// The limits on concurrent requests and on idle time, and the progress reporter. Clones share them.
#[derive(Clone)]
pub struct Transfers(Arc<Shared>);

struct Shared {
    jobs: usize,
    slots: Semaphore,
    file_slots: Semaphore,
    timeout: Duration,
    progress: Arc<dyn Progress>,
}

impl Transfers {
    /// The default limit on concurrent requests.
    pub const DEFAULT_JOBS: NonZeroUsize = NonZeroUsize::new(32).unwrap();
    /// The default limit on how long a request may be idle. A transfer as a whole has no limit.
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_mins(5);

    /// Allows `jobs` requests at once, each of which may be idle for `timeout`.
    pub fn new(jobs: NonZeroUsize, timeout: Duration, progress: Arc<dyn Progress>) -> Self {
        let jobs = jobs.get().min(Semaphore::MAX_PERMITS);
        let (slots, file_slots) = (Semaphore::new(jobs), Semaphore::new(jobs));
        Self(Arc::new(Shared { jobs, slots, file_slots, timeout, progress }))
    }

    /// The default limits.
    pub fn with_defaults(progress: Arc<dyn Progress>) -> Self {
        Self::new(Self::DEFAULT_JOBS, Self::DEFAULT_TIMEOUT, progress)
    }

    /// How many requests may run at once.
    pub fn jobs(&self) -> usize {
        self.0.jobs
    }

    /// How long a request may send and receive nothing.
    pub fn timeout(&self) -> Duration {
        self.0.timeout
    }

    /// The progress reporter.
    pub fn progress(&self) -> &dyn Progress {
        &*self.0.progress
    }

    /// The progress reporter, for a caller that outlives this borrow.
    pub fn shared_progress(&self) -> Arc<dyn Progress> {
        self.0.progress.clone()
    }

    /// Waits until fewer than `jobs` downloads hold a file open, so that a run with thousands of
    /// files does not run out of file descriptors.
    pub async fn file_slot(&self) -> Result<SemaphorePermit<'_>> {
        Ok(self.0.file_slots.acquire().await?)
    }

    /// Waits for a free slot, and runs `attempt` in it under the retry policy.
    ///
    /// The slot stays taken between attempts, so that a server that is struggling gets less work.
    /// `attempt` must not call this method itself, as it could wait for a slot forever.
    pub async fn retry<T, F>(&self, attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        let _slot = self.0.slots.acquire().await?;
        retry::retry(self.progress(), attempt).await
    }
}

/// The fault for a request that has sent and received nothing for `timeout`.
pub fn stalled(timeout: Duration) -> Fault {
    let error = anyhow!("nothing moved for {timeout:?}");
    Fault::temporary(
        error.hint(format!("check the network, or allow longer pauses with {TIMEOUT}")),
    )
}
