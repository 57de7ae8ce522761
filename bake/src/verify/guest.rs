//! One virtual machine, which keeps its state from one boot to the next.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, anyhow};
use kbake_common::fail;
use kbake_common::image::Image;
use kbake_common::size::{GIB, MIB};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::ChildStdout;

use super::qemu::Qemu;
use super::{Check, seed};

/// What a console says when waiting longer is of no use, and what that means.
const DEAD_ENDS: [(&str, &str); 5] = [
    ("emergency mode", "it stopped in emergency mode"),
    ("Kernel panic", "the kernel panicked"),
    ("(initramfs)", "the initramfs found no root"),
    ("grub rescue>", "GRUB cannot read the disk"),
    ("No bootable device", "the firmware found nothing to boot"),
];
const BREAKPOINT: &str = "int3: 0000";
const CONSOLE_LINES: usize = 25;

pub(super) struct Guest {
    qemu: Qemu,
    root: Nameless,
    seed: Nameless,
    local_disk: Nameless,
    log: fs_err::File,
    /// Whether its kernel has; see [`Qemu::without_races`].
    pub(super) met_breakpoint: bool,
}

/// A temporary file that has no name to be left behind, however kbake ends.
struct Nameless(File);

impl Nameless {
    fn new() -> Result<Self> {
        Ok(Self(tempfile::tempfile()?))
    }

    fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd()).into()
    }

    fn drive(&self, format: &str) -> [String; 2] {
        [
            "-drive".into(),
            format!("if=virtio,cache=unsafe,format={format},file={}", self.path().display()),
        ]
    }
}

impl Guest {
    pub(super) async fn new(
        qemu: Qemu,
        image: &Image,
        disk: &Path,
        log: fs_err::File,
    ) -> Result<Self> {
        let (root, seed, local_disk) = (Nameless::new()?, Nameless::new()?, Nameless::new()?);
        // Larger by more than the share that ext4 keeps for itself, so that growth shows.
        qemu.create_overlay(disk, &root.path(), image.disk.size + image.disk.size / 8 + GIB)
            .await?;
        seed::write(&seed.0, image)?;
        local_disk.0.set_len(64 * MIB)?;
        Ok(Self { qemu, root, seed, local_disk, log, met_breakpoint: false })
    }

    /// Boots, and returns whether the guest came up and the checks that it reported.
    pub(super) async fn boot(
        &mut self,
        stage: &'static str,
        with_local_disk: bool,
        limit: Duration,
    ) -> Result<(Check, Vec<Check>)> {
        let report = Nameless::new()?;
        let mut command = self.qemu.machine();
        command.args(self.root.drive("qcow2")).args(self.seed.drive("raw"));
        if with_local_disk {
            command.args(self.local_disk.drive("raw"));
        }
        command.args(["-serial", "stdio", "-serial", &format!("file:{}", report.path().display())]);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;

        writeln!(self.log, "--- {stage}")?;
        let mut console = Console {
            log: &self.log,
            last_lines: VecDeque::new(),
            met_breakpoint: &mut self.met_breakpoint,
        };
        let watched =
            tokio::time::timeout(limit, console.watch(child.stdout.take().expect("it is piped")))
                .await;
        child.start_kill()?;
        let ended = child.wait_with_output().await?;
        if ended.status.code().is_some_and(|code| code != 0)
            || (console.last_lines.is_empty() && !ended.stderr.is_empty())
        {
            fail!("QEMU failed: {}", String::from_utf8_lossy(&ended.stderr).trim(); "the guest needs 2 GiB of memory, and room in TMPDIR");
        }

        let report = String::from_utf8_lossy(&fs_err::read(report.path())?).into_owned();
        let outcome = match watched {
            Ok(Ok(None)) if report.lines().any(|line| line == "end") => Ok(String::new()),
            Ok(Ok(None)) => Err(console.blame("it went off or reset before its checks had run")),
            Ok(Ok(Some(dead_end))) => Err(console.blame(dead_end)),
            Ok(Err(error)) => return Err(error),
            Err(_) => {
                Err(console.blame(&format!("it had not finished after {} s", limit.as_secs())))
            }
        };
        let name =
            if with_local_disk { "it comes up" } else { "it comes up without its local disk" };
        Ok((
            Check::new(stage, name, outcome),
            report.lines().filter_map(|line| reported(stage, line)).collect(),
        ))
    }
}

/// A line of the guest's report: the verdict, the check's name and its output.
fn reported(stage: &'static str, line: &str) -> Option<Check> {
    let mut fields = line.splitn(3, '\t');
    // Firmware writes to every serial port, so its noise can come first.
    let (passed, name) = (fields.next()?.ends_with("pass"), fields.next()?.to_owned());
    Some(Check { stage, name, passed, detail: plain(fields.next()?) })
}

struct Console<'a> {
    log: &'a fs_err::File,
    last_lines: VecDeque<String>,
    met_breakpoint: &'a mut bool,
}

impl Console<'_> {
    /// Reads until the machine is off, or has come to the dead end that this returns.
    async fn watch(&mut self, output: ChildStdout) -> Result<Option<&'static str>> {
        let (mut output, mut partial) = (BufReader::new(output), Vec::new());
        loop {
            // Not by lines, as a prompt has no line end.
            let chunk = output.fill_buf().await?;
            if chunk.is_empty() {
                return Ok(None);
            }
            let count =
                chunk.iter().position(|&byte| byte == b'\n').map_or(chunk.len(), |end| end + 1);
            partial.extend(&chunk[..count]);
            self.log.write_all(&chunk[..count])?;
            output.consume(count);

            let text = String::from_utf8_lossy(&partial);
            *self.met_breakpoint |= text.contains(BREAKPOINT);
            let dead_end = DEAD_ENDS.iter().find(|(sign, _)| text.contains(sign));
            if dead_end.is_some() || text.ends_with('\n') || text.len() > 4096 {
                self.last_lines.extend(Some(plain(&text)).filter(|line| !line.is_empty()));
                self.last_lines.drain(..self.last_lines.len().saturating_sub(CONSOLE_LINES));
                partial.clear();
            }
            if let Some((_, meaning)) = dead_end {
                return Ok(Some(meaning));
            }
        }
    }

    fn blame(&self, what: &str) -> anyhow::Error {
        let lines = Vec::from(self.last_lines.clone());
        anyhow!("{what}; the console ends with:\n{}", lines.join("\n"))
    }
}

/// What a terminal would show of `line`, with nothing left that could control one.
fn plain(line: &str) -> String {
    let shown = line.trim_end().rsplit('\r').next().unwrap_or_default();
    let text = String::from_utf8_lossy(&strip_ansi_escapes::strip(shown)).into_owned();
    text.replace(char::is_control, "").trim_end().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verdict_is_read_behind_what_uefi_firmware_prints() {
        for (verdict, passed) in [("pass", true), ("fail", false)] {
            let check = reported("boot", &format!("\x1b[2J\x1b[01;01H{verdict}\tname\tdetail"));
            assert_eq!(check.map(|it| (it.passed, it.detail)), Some((passed, "detail".into())));
        }
    }
}
