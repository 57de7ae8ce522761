//! One thing that was looked at, and the one reason to look a second time.

use anyhow::Result;
use kbake_common::progress::Progress;
use serde::Serialize;

use crate::vm::Qemu;

/// One thing that was looked at.
#[derive(Debug, Clone, Serialize)]
pub struct Check {
    /// `disk`, `first boot`, `second boot` or `cluster`.
    pub stage: &'static str,
    /// What should be true.
    pub name: String,
    /// Whether it is.
    pub passed: bool,
    /// What was found.
    pub detail: String,
}

impl Check {
    pub(super) fn new(stage: &'static str, name: &str, outcome: Result<String>) -> Self {
        let passed = outcome.is_ok();
        let detail = outcome.unwrap_or_else(|error| format!("{error:#}"));
        Self { stage, name: name.to_owned(), passed, detail }
    }
}

pub(super) fn all_passed(checks: &[Check]) -> bool {
    checks.iter().all(|check| check.passed)
}

/// Checks that were run in guests.
pub(super) struct Attempt {
    pub(super) checks: Vec<Check>,
    /// See [`Qemu::without_races`].
    pub(super) met_race: bool,
}

/// The checks of `attempt`, with KVM or else emulated. It starts over once if the emulator may be to blame for a failure.
pub(super) async fn allowing_for_races<F: Future<Output = Result<Attempt>>>(
    qemu: Qemu,
    progress: &dyn Progress,
    attempt: impl Fn(Qemu) -> F,
) -> Result<Vec<Check>> {
    let qemu = qemu.tried(progress).await;
    let Attempt { checks, met_race } = attempt(qemu.clone()).await?;
    let is_suspect = met_race && !all_passed(&checks);
    let Some(safer) = qemu.without_races().filter(|_| is_suspect) else { return Ok(checks) };
    progress
        .warn("the guest met a known fault of QEMU; starting over with one thread for each guest");
    Ok(attempt(safer).await?.checks)
}
