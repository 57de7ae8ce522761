//! Reads a guest's console: saves it, keeps its last lines, and notices when the boot is stuck.

use std::collections::VecDeque;
use std::io::Write;

use anyhow::Result;
use kbake_common::console::{dead_end, plain};
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tokio::sync::watch;

/// What Linux prints when it panics on a stale breakpoint, and when an idle processor is no longer
/// woken. Both happen to a healthy kernel on emulated processors. See `Qemu::without_races`.
const SIGNS_OF_A_RACE: [&str; 2] = ["int3: 0000", "kthread starved for"];
const LINES_KEPT: usize = 25;
const LONGEST_LINE: usize = 4096;

/// How a guest has stopped making progress.
#[derive(Debug, Clone, PartialEq)]
pub enum End {
    /// It powered off, or it tried to reboot and was not allowed to.
    Off,
    /// It is stuck, for this reason.
    Stuck(String),
}

/// What a console has shown so far.
#[derive(Default)]
pub(super) struct Screen {
    pub(super) last_lines: VecDeque<String>,
    pub(super) met_race: bool,
    pub(super) end: Option<End>,
}

impl Screen {
    /// Checks the current line for signs of failure, and returns whether the line is complete. It
    /// also gets unfinished lines, since a rescue prompt has no line end.
    fn read(&mut self, line: &str) -> bool {
        self.met_race |= SIGNS_OF_A_RACE.iter().any(|sign| line.contains(sign));
        let dead_end = dead_end(line);
        if let Some(meaning) = dead_end {
            self.end.get_or_insert(End::Stuck(meaning.to_owned()));
        }
        let is_whole = dead_end.is_some() || line.ends_with('\n') || line.len() > LONGEST_LINE;
        if is_whole {
            self.last_lines.extend(Some(plain(line)).filter(|line| !line.is_empty()));
            self.last_lines.drain(..self.last_lines.len().saturating_sub(LINES_KEPT));
        }
        is_whole
    }
}

/// Copies `output` to `log` and to `screen` until the machine is off.
pub(super) async fn follow(
    output: impl AsyncRead + Unpin,
    log: impl Write,
    screen: watch::Sender<Screen>,
) {
    let end = match copy(output, log, &screen).await {
        Ok(()) => End::Off,
        Err(error) => End::Stuck(format!("its console could not be saved: {error}")),
    };
    screen.send_modify(|screen| {
        screen.end.get_or_insert(end);
    });
}

async fn copy(
    output: impl AsyncRead + Unpin,
    mut log: impl Write,
    screen: &watch::Sender<Screen>,
) -> Result<()> {
    let (mut output, mut line) = (BufReader::new(output), Vec::new());
    loop {
        let available = output.fill_buf().await?;
        let Some(part) = available.split_inclusive(|&byte| byte == b'\n').next() else {
            return Ok(());
        };
        log.write_all(part)?;
        line.extend(part);
        let count = part.len();
        output.consume(count);
        screen.send_modify(|screen| {
            if screen.read(&String::from_utf8_lossy(&line)) {
                line.clear();
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn screen_after(output: &str) -> (Option<End>, Vec<String>) {
        let (sender, screen) = watch::channel(Screen::default());
        let mut log = Vec::new();
        follow(output.as_bytes(), &mut log, sender).await;
        assert_eq!(log, output.as_bytes());
        let screen = screen.borrow();
        (screen.end.clone(), screen.last_lines.clone().into())
    }

    #[tokio::test]
    async fn a_prompt_with_no_line_end_is_a_dead_end() {
        let (end, lines) = screen_after("\x1b[1mWelcome\x1b[0m\r\n\ngrub rescue> ").await;
        assert_eq!(end, Some(End::Stuck("GRUB cannot read the disk".into())));
        assert_eq!(lines, ["Welcome", "grub rescue>"]);
    }

    #[tokio::test]
    async fn only_the_last_lines_are_kept() {
        let (end, lines) = screen_after(&"line\n".repeat(100)).await;
        assert_eq!((end, lines.len()), (Some(End::Off), LINES_KEPT));
    }
}
