//! The one way to run a program of the host, so that none outlives kbake.

use std::convert::Infallible;
use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::process::{Signal, set_parent_process_death_signal};
use tokio::process::Command;

use super::protocol::TETHER;

/// A command that is killed when its handle is dropped, or when kbake dies.
pub(crate) fn command(program: &Path) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg(TETHER).arg(program).kill_on_drop(true).process_group(0);
    command
}

/// Runs `program` to its end, and returns what it printed. An error carries its complaint.
pub(crate) async fn output(
    program: &Path,
    arguments: impl IntoIterator<Item: AsRef<OsStr>>,
) -> Result<String> {
    let output = command(program).args(arguments).output().await?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{} failed: {}", program.display(), said.trim());
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

/// The child's side of [`command`].
pub(super) fn become_program() -> Result<Infallible> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let mut words = std::env::args_os().skip(2);
    let program = words.next().context("no program is named")?;
    Err(std::process::Command::new(program).args(words).exec().into())
}
