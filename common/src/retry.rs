//! The one retry policy: temporary faults only, with exponential delays and jitter.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable, Sleeper, TokioSleeper};

use crate::progress::Progress;

/// With these two, the retries span at least half a minute.
const RETRIES: usize = 7;
const FIRST_DELAY: Duration = Duration::from_millis(250);
/// The longest `Retry-After` that is honoured in full.
const LONGEST_DELAY: Duration = Duration::from_secs(120);

/// Why an attempt failed. `?` makes any error a permanent one.
#[derive(Debug)]
pub enum Fault {
    /// Another attempt may work.
    Temporary {
        /// What happened.
        error: anyhow::Error,
        /// How long the server asked us to wait, in its `Retry-After` header.
        retry_after: Option<Duration>,
    },
    /// Another attempt would fail the same way.
    Permanent(anyhow::Error),
}

impl Fault {
    /// A fault that is worth a retry.
    pub fn temporary(error: impl Into<anyhow::Error>) -> Self {
        Self::Temporary { error: error.into(), retry_after: None }
    }

    /// The error, whether or not it is worth a retry.
    pub fn into_error(self) -> anyhow::Error {
        let (Self::Temporary { error, .. } | Self::Permanent(error)) = self;
        error
    }

    /// Rewrites the error, to add context or a hint, and keeps its kind.
    pub fn map(self, change: impl FnOnce(anyhow::Error) -> anyhow::Error) -> Self {
        match self {
            Self::Temporary { error, retry_after } => {
                Self::Temporary { error: change(error), retry_after }
            }
            Self::Permanent(error) => Self::Permanent(change(error)),
        }
    }
}

impl<E: Into<anyhow::Error>> From<E> for Fault {
    fn from(error: E) -> Self {
        Self::Permanent(error.into())
    }
}

/// Runs `attempt` until it succeeds, fails for good, or has used up its retries.
pub fn retry<T, F>(
    progress: &dyn Progress,
    attempt: impl FnMut() -> F,
) -> impl Future<Output = anyhow::Result<T>>
where
    F: Future<Output = Result<T, Fault>>,
{
    // This is not an `async fn`: one more level of future would pass the compiler's recursion limit.
    retry_with(TokioSleeper, progress, attempt)
}

async fn retry_with<T, F>(
    sleeper: impl Sleeper,
    progress: &dyn Progress,
    attempt: impl FnMut() -> F,
) -> anyhow::Result<T>
where
    F: Future<Output = Result<T, Fault>>,
{
    let delays =
        ExponentialBuilder::new().with_min_delay(FIRST_DELAY).with_max_times(RETRIES).with_jitter();
    attempt
        .retry(delays)
        .sleep(sleeper)
        .adjust(|fault, delay| match fault {
            Fault::Temporary { retry_after, .. } => {
                Some(delay?.max(retry_after.unwrap_or_default().min(LONGEST_DELAY)))
            }
            Fault::Permanent(_) => None,
        })
        .notify(|fault, delay| {
            if let Fault::Temporary { error, .. } = fault {
                progress.detail(&format!("{error:#}; trying again in {delay:.1?}"));
            }
        })
        .await
        .map_err(|fault| match fault {
            Fault::Temporary { error, .. } => {
                error.context(format!("gave up after {} attempts", RETRIES + 1))
            }
            Fault::Permanent(error) => error,
        })
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use anyhow::anyhow;

    use super::*;
    use crate::progress::Silent;

    /// How many attempts were made, and over how long, when each failed with `fault`.
    async fn attempts(fault: fn() -> Fault) -> (usize, Duration) {
        let ((slept, pauses), mut count) = (mpsc::channel(), 0);
        let sleeper = move |pause| {
            slept.send(pause).unwrap();
            std::future::ready(())
        };
        let result = retry_with(sleeper, &Silent, || {
            count += 1;
            async move { Err::<(), _>(fault()) }
        });
        assert!(result.await.is_err());
        (count, pauses.try_iter().sum())
    }

    #[tokio::test]
    async fn only_temporary_faults_are_retried() {
        assert_eq!(attempts(|| anyhow!("denied").into()).await.0, 1);
        assert_eq!(attempts(|| Fault::temporary(anyhow!("reset"))).await.0, RETRIES + 1);
    }

    #[tokio::test]
    async fn retry_after_is_honoured_up_to_a_cap() {
        let busy = || Fault::Temporary {
            error: anyhow!("busy"),
            retry_after: Some(Duration::from_secs(86_400)),
        };
        assert_eq!(attempts(busy).await.1.as_secs(), LONGEST_DELAY.as_secs() * RETRIES as u64);
    }
}
