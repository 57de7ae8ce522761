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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_people_write_them() {
        for (text, millis) in [("300", 300_000), ("5m", 300_000), ("1m30s", 90_000), ("0.5s", 500)]
        {
            assert_eq!(parse_time(text).unwrap().as_millis(), millis, "{text}");
        }
        for text in ["", "0", "0s", "-1s", "soon", "inf", "25h"] {
            assert!(parse_time(text).is_err(), "{text}");
        }
    }
}
