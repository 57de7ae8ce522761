//! Parses the durations that users give to flags.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use derive_more::From;

/// A time of up to a day, such as `5m`.
#[derive(Clone, From)]
pub(crate) struct Time {
    pub(crate) duration: Duration,
}

impl FromStr for Time {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        const LONGEST: Duration = Duration::from_hours(24);
        let seconds = text.parse().ok().and_then(|number| Duration::try_from_secs_f64(number).ok());
        let time = seconds
            .or_else(|| text.parse::<jiff::SignedDuration>().ok()?.try_into().ok())
            .context("expected a time such as 300s, 5m or 1h30m")?;
        ensure!(time >= Duration::from_millis(1) && time <= LONGEST, "expected 1ms to 24h");
        Ok(Self { duration: time })
    }
}

/// Writes `5m` or `1h 30m`, so that the help can show a constant as a flag's default.
impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let duration = jiff::SignedDuration::try_from(self.duration).map_err(|_| fmt::Error)?;
        write!(f, "{duration:#}")
    }
}

/// A longer time, such as `30d`. A month is 30 days, and a year is 365.
#[derive(Clone)]
pub(crate) struct Age {
    pub(crate) duration: Duration,
}

impl FromStr for Age {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let duration =
            parse_age(text).context("expected a time such as 12h, 30d, 8w, 6mo or 1y")?;
        Ok(Self { duration })
    }
}

fn parse_age(text: &str) -> Option<Duration> {
    let span: jiff::Span = text.parse().ok()?;
    // Refuse `6m`: it means minutes, but a user who writes it here probably means months.
    let is_unambiguous = span.get_minutes() == 0 || span.get_hours() != 0;
    let days = i64::from(span.get_years()) * 365 + i64::from(span.get_months()) * 30;
    let rest = span.years(0).months(0).to_duration(jiff::SpanRelativeTo::days_are_24_hours());
    let time = rest.ok()?.checked_add(jiff::SignedDuration::from_hours(days * 24))?;
    time.try_into().ok().filter(|_| is_unambiguous)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ages_need_a_unit_that_cannot_be_mistaken() {
        for (text, hours) in
            [("0d", 0), ("12h", 12), ("30 days", 720), ("1w", 168), ("1y1mo", 9480)]
        {
            assert_eq!(parse_age(text).unwrap(), Duration::from_hours(hours), "{text}");
        }
        for text in ["", "30", "6m", "-1d", "1d ago", "old"] {
            assert!(text.parse::<Age>().is_err(), "{text}");
        }
    }

    #[test]
    fn times_are_read_as_people_write_them() {
        for (text, millis) in [("300", 300_000), ("5m", 300_000), ("1m30s", 90_000), ("0.5s", 500)]
        {
            let time: Time = text.parse().unwrap();
            assert_eq!(time.duration.as_millis(), millis, "{text}");
            assert_eq!(time.to_string().parse::<Time>().unwrap().duration, time.duration, "{time}");
        }
        for text in ["", "0", "0s", "-1s", "soon", "inf", "25h"] {
            assert!(text.parse::<Time>().is_err(), "{text}");
        }
    }
}
