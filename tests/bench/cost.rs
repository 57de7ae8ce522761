//! What a command costs, and the middle one of several runs.

use std::process::Command;
use std::time::Instant;

use crate::support::Run;

#[derive(Clone, Copy, Default)]
pub(crate) struct Cost {
    pub(crate) seconds: f64,
    /// At the peak.
    pub(crate) megabytes: f64,
}

impl Cost {
    /// Runs `timed`, which [`under_time`] has made.
    pub(crate) fn of(timed: &mut Command) -> Self {
        let start = Instant::now();
        let (_, errors) = timed.exits(0);
        let seconds = start.elapsed().as_secs_f64();
        Self { seconds, megabytes: megabytes(errors.lines().last().unwrap()) }
    }
}

/// `command` under GNU time, which ends its standard error with the peak of its memory.
pub(crate) fn under_time(command: &Command) -> Command {
    let mut timed = Command::new("/usr/bin/time");
    timed.arg("--format=%M").arg(command.get_program()).args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => timed.env(name, value),
            None => timed.env_remove(name),
        };
    }
    timed
}

pub(crate) fn megabytes(kibibytes: &str) -> f64 {
    kibibytes.parse::<f64>().unwrap() * 1024.0 / 1e6
}

pub(crate) fn median<T>(mut runs: Vec<T>, seconds: impl Fn(&T) -> f64) -> T {
    runs.sort_by(|a, b| seconds(a).total_cmp(&seconds(b)));
    runs.swap_remove(runs.len() / 2)
}

/// How often a slow benchmark runs each case.
pub(crate) fn rounds() -> usize {
    std::env::var("KBAKE_BENCH_ROUNDS").map_or(3, |text| text.parse().unwrap())
}
