//! The result of one check, and the retry for failures that QEMU itself causes.

use anyhow::Result;
use kbake_common::progress::Progress;
use serde::Serialize;

use super::boot_time::BootTime;
use crate::vm::Qemu;

/// The result of one check.
#[derive(Debug, Clone, Serialize)]
pub struct Check {
    /// `disk`, `first boot`, `second boot` or `cluster`.
    pub stage: &'static str,
    /// What should be true.
    pub name: String,
    /// Whether the check passed.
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
#[derive(Default)]
pub(super) struct Attempt {
    pub(super) checks: Vec<Check>,
    pub(super) boot_time: Option<BootTime>,
    /// Whether a guest crashed in the way that [`Qemu::without_races`] describes.
    pub(super) met_race: bool,
}

/// Runs `attempt` with KVM, or else emulated. If it fails after QEMU's known race between emulated
/// processors, it is run once more with one thread for each guest.
pub(super) async fn retry_after_qemu_race<F: Future<Output = Result<Attempt>>>(
    qemu: Qemu,
    progress: &dyn Progress,
    attempt: impl Fn(Qemu) -> F,
) -> Result<Attempt> {
    let qemu = qemu.tried(progress).await;
    let first = attempt(qemu.clone()).await?;
    let is_suspect = first.met_race && !all_passed(&first.checks);
    let Some(safer) = qemu.without_races().filter(|_| is_suspect) else { return Ok(first) };
    progress
        .warn("the guest met a known fault of QEMU; starting over with one thread for each guest");
    attempt(safer).await
}
