//! Times on the command line.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

pub(super) fn parse_time(text: &str) -> Result<Duration> {
    const LONGEST: Duration = Duration::from_hours(24);
    let seconds = text.parse().ok().and_then(|number| Duration::try_from_secs_f64(number).ok());
    let time = seconds
        .or_else(|| text.parse::<jiff::SignedDuration>().ok()?.try_into().ok())
        .context("expected a time such as 300s, 5m or 1h30m")?;
    ensure!(time >= Duration::from_millis(1) && time <= LONGEST, "expected 1ms to 24h");
    Ok(time)
}
