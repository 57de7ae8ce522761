//! A running virtual machine.

use std::process::Stdio;
use std::sync::mpsc;

use anyhow::{Result, anyhow};
use kbake_common::fail;
use kbake_common::size::Size;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::console::{self, End, Screen};

/// A running QEMU, which is killed when this is dropped.
pub struct Guest {
    qemu: Child,
    screen: watch::Receiver<Screen>,
    memory: u64,
    /// Dropping this ends the thread that started QEMU.
    _parent_thread: mpsc::Sender<()>,
}

impl Guest {
    pub(super) fn start(mut command: Command, memory: u64, log: fs_err::File) -> Result<Self> {
        // The kernel kills QEMU when the thread that started it ends, so it gets its own thread.
        let (report_start, started) = mpsc::channel();
        let (parent_thread, dropped) = mpsc::channel();
        let runtime = Handle::current();
        std::thread::spawn(move || {
            let _runtime = runtime.enter();
            let qemu = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
            drop(command);
            let _ = report_start.send(qemu);
            let _ = dropped.recv();
        });
        let mut qemu = started.recv()??;
        let (sender, screen) = watch::channel(Screen::default());
        tokio::spawn(console::follow(qemu.stdout.take().expect("it is piped"), log, sender));
        Ok(Self { qemu, screen, memory, _parent_thread: parent_thread })
    }

    /// Whether the guest has powered off or is stuck, or `None` while it is still running.
    pub fn end(&self) -> Option<End> {
        self.screen.borrow().end.clone()
    }

    /// Waits until the guest powers off or gets stuck.
    pub async fn ended(&self) -> End {
        let _ = self.screen.clone().wait_for(|screen| screen.end.is_some()).await;
        self.end().unwrap_or(End::Off)
    }

    /// Whether the guest's kernel hit the bug of QEMU's that [`super::Qemu::without_races`] avoids.
    pub fn met_race(&self) -> bool {
        self.screen.borrow().met_race
    }

    /// An error that says `what` went wrong, and shows the end of the console.
    pub fn blame(&self, what: &str) -> anyhow::Error {
        let lines = Vec::from(self.screen.borrow().last_lines.clone());
        anyhow!("{what}; the console ends with:\n{}", lines.join("\n"))
    }

    /// Kills QEMU and waits for it to release the disks. Fails if QEMU had exited with an error.
    pub async fn stop(&mut self) -> Result<()> {
        self.qemu.start_kill()?;
        let status = self.qemu.wait().await?;
        let mut complaint = Vec::new();
        if let Some(mut errors) = self.qemu.stderr.take() {
            errors.read_to_end(&mut complaint).await?;
        }
        // Ignore warnings: an older QEMU prints one for each processor feature that it cannot
        // emulate.
        let complaint = String::from_utf8_lossy(&complaint);
        let errors = Vec::from_iter(complaint.lines().filter(|line| !line.contains(": warning: ")));
        let never_ran = self.screen.borrow().last_lines.is_empty() && !errors.is_empty();
        if never_ran || status.code().is_some_and(|code| code != 0) {
            fail!("QEMU failed: {}", errors.join("\n");
                "each guest needs {} of memory, and room in TMPDIR", Size(self.memory));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guest_outlives_the_thread_that_started_it() {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let log = tempfile::NamedTempFile::new().unwrap();
        let start = async {
            let mut command = Command::new("setpriv");
            command.args(["--pdeathsig", "KILL", "sh", "-c", "echo up; sleep 1; echo alive"]);
            let guest =
                Guest::start(command, 0, fs_err::File::create(log.path()).unwrap()).unwrap();
            guest.screen.clone().wait_for(|screen| !screen.last_lines.is_empty()).await.unwrap();
            guest
        };
        let guest = std::thread::scope(|scope| scope.spawn(|| runtime.block_on(start)).join());
        let guest = guest.unwrap();
        runtime.block_on(guest.ended());
        assert_eq!(guest.screen.borrow().last_lines, ["up", "alive"]);
    }
}
