//! The limits that all downloads and uploads of one run share.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::sync::Semaphore;

use crate::error::Advise;
use crate::http::IDLE_TIMEOUT;
use crate::progress::Progress;
use crate::retry::{self, Fault};
use crate::setting::Setting;

const TIMEOUT: Setting = Setting::new("timeout");

/// A bound on requests in flight, a limit on idle time, and where to report. Cloning shares them.
#[derive(Clone)]
pub struct Transfers(Arc<Shared>);

struct Shared {
    jobs: usize,
    slots: Semaphore,
    timeout: Duration,
    progress: Arc<dyn Progress>,
}

impl Transfers {
    /// The bound on requests in flight, unless the user sets another.
    pub const DEFAULT_JOBS: NonZeroUsize = NonZeroUsize::new(32).unwrap();

    /// At most `jobs` requests at once, each of which may stand still for `timeout`.
    pub fn new(jobs: NonZeroUsize, timeout: Duration, progress: Arc<dyn Progress>) -> Self {
        let jobs = jobs.get().min(Semaphore::MAX_PERMITS);
        Self(Arc::new(Shared { jobs, slots: Semaphore::new(jobs), timeout, progress }))
    }

    /// The limits of a user who has set none.
    pub fn with_defaults(progress: Arc<dyn Progress>) -> Self {
        Self::new(Self::DEFAULT_JOBS, IDLE_TIMEOUT, progress)
    }

    /// How many requests may be in flight.
    pub fn jobs(&self) -> usize {
        self.0.jobs
    }

    /// How long a request may stand still.
    pub fn timeout(&self) -> Duration {
        self.0.timeout
    }

    /// Where to report.
    pub fn progress(&self) -> &dyn Progress {
        &*self.0.progress
    }

    /// The same, to keep.
    pub fn shared_progress(&self) -> Arc<dyn Progress> {
        self.0.progress.clone()
    }

    /// Waits for a free slot, and runs `attempt` in it under the retry policy.
    ///
    /// The slot stays taken between attempts, so that a server that is struggling gets less work.
    /// An attempt must therefore never call this in turn.
    pub async fn retry<T, F>(&self, attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        let _slot = self.0.slots.acquire().await?;
        retry::retry(self.progress(), attempt).await
    }
}

/// The fault of a request in which nothing has moved for `timeout`.
pub fn stalled(timeout: Duration) -> Fault {
    let error = anyhow!("nothing moved for {timeout:?}");
    Fault::temporary(
        error.hint(format!("check the network, or allow longer pauses with {TIMEOUT}")),
    )
}
