//! The one way to run a program of the host, so that none outlives kbake.

use std::convert::Infallible;
use std::ffi::OsStr;
use std::os::unix::process::{CommandExt, parent_id};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::process::{Signal, set_parent_process_death_signal};
use tokio::process::Command;

/// The first argument of a process that becomes a host program, and dies with kbake.
pub(crate) const ROLE: &str = "__host-command";

/// Starts each program by way of a kbake that first ties itself to this process.
#[derive(Clone)]
pub(crate) struct HostCommand {
    kbake: PathBuf,
}

impl Default for HostCommand {
    fn default() -> Self {
        Self::through(Path::new("/proc/self/exe"))
    }
}

impl HostCommand {
    pub(crate) fn through(kbake: &Path) -> Self {
        Self { kbake: kbake.to_owned() }
    }

    /// A command that is killed when its handle is dropped, or when the thread that started it ends.
    pub(crate) fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(&self.kbake);
        command.arg(ROLE).arg(std::process::id().to_string()).arg(program);
        command.kill_on_drop(true).process_group(0);
        command
    }

    /// Runs `program` to its end, and returns what it printed. An error carries its complaint.
    pub(crate) async fn output(
        &self,
        program: &Path,
        arguments: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> Result<String> {
        let output = self.command(program).args(arguments).output().await?;
        let said = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{} failed: {}", program.display(), said.trim());
        Ok(String::from_utf8_lossy(&output.stdout).into())
    }
}

/// The child's side of [`HostCommand::command`].
pub(crate) fn become_program() -> Result<Infallible> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let mut words = std::env::args_os().skip(2);
    // No signal comes for a parent that died before it was asked for.
    ensure!(words.next() == Some(parent_id().to_string().into()), "the parent has ended");
    let program = words.next().context("no program is named")?;
    Err(std::process::Command::new(program).args(words).exec().into())
}
