//! Runs the host's programs, such as QEMU, in such a way that they are killed when kbake ends.

use std::convert::Infallible;
use std::ffi::OsStr;
use std::os::unix::process::{CommandExt, parent_id};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::process::{Signal, set_parent_process_death_signal};
use tokio::process::Command;

/// The hidden subcommand with which kbake starts itself as a wrapper. See [`become_program`].
pub(crate) const ROLE: &str = "__host-command";

/// Starts each program through a kbake process, which asks the kernel to kill it when its parent
/// dies and then executes the program.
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

    /// Runs `program` and returns its standard output. If it fails, the error holds its standard
    /// error.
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

/// The wrapper that [`HostCommand::command`] starts: it arranges to be killed with its parent, and
/// then executes the program.
pub(crate) fn become_program() -> Result<Infallible> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let mut words = std::env::args_os().skip(2);
    // If the parent died before the call above, no signal will come, so check that it is alive.
    ensure!(
        words.next() == Some(parent_id().to_string().into()),
        "the kbake that started this program has ended"
    );
    let program = words.next().context("no program is named")?;
    Err(std::process::Command::new(program).args(words).exec().into())
}
