//! Polls for work that a cloud finishes in its own time. A failed request is retried elsewhere, by the retry policy.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep};

/// How long a cloud may deny that something exists after creating it.
pub(crate) const LAG: Duration = Duration::from_mins(2);
/// How long a cloud is given for one snapshot, image or copy, unless the user says otherwise.
pub const DEFAULT_WAIT: Duration = Duration::from_hours(6);
/// The longest pause between polls, which is the one that the AWS SDK's own waiters use.
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// Calls `look` with growing pauses until it returns `Some`. Returns `None` once `limit` has passed.
pub(crate) async fn until<T, F>(limit: Duration, mut look: impl FnMut() -> F) -> Result<Option<T>>
where
    F: Future<Output = Result<Option<T>>>,
{
    let (start, mut pause) = (Instant::now(), Duration::from_millis(50));
    loop {
        let seen = look().await?;
        let left = limit.saturating_sub(start.elapsed());
        if seen.is_some() || left.is_zero() {
            return Ok(seen);
        }
        sleep(pause.min(left)).await;
        pause = LONGEST_PAUSE.min(pause * 3 / 2);
    }
}

/// Like [`until`], but fails with a message about `what` once the user's `limit` has passed.
#[cfg(feature = "rest-cloud")]
pub(crate) async fn await_ready<T, F>(
    what: &str,
    limit: Duration,
    look: impl FnMut() -> F,
) -> Result<T>
where
    F: Future<Output = Result<Option<T>>>,
{
    let Some(ready) = until(limit, look).await? else {
        kbake_common::fail!("{what} has not finished after {} s", limit.as_secs();
            "the cloud continues the work: run the command again, or raise {}", crate::setting_names::WAIT);
    };
    Ok(ready)
}
