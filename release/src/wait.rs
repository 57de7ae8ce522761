//! Waiting for what a cloud does in its own time. Faults are the retry policy's matter.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep};

/// How long a cloud may deny that something exists which it has just made.
pub(crate) const LAG: Duration = Duration::from_mins(2);
/// How long a cloud is given for one snapshot, image or copy, unless the user says otherwise.
pub(crate) const USUAL_LIMIT: Duration = Duration::from_hours(6);
/// As often as the AWS SDK's own waiters look.
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// Looks until there is something to see, or gives `None` after `limit`.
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
