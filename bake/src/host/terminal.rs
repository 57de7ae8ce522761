//! Connects a program in the sandbox to kbake's own standard streams.
//!
//! The sandbox cannot take over the user's terminal, so its program gets a pseudo-terminal, as in
//! `docker run -it`. Ctrl-C and job control then work there, and do not reach kbake.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, OwnedFd};
use std::thread;

use anyhow::{Context, Result};
use rustix::termios::{self, OptionalActions, Termios};
use tokio::signal::unix::{SignalKind, signal};

/// The user's terminal, in raw mode and relayed to a pseudo-terminal until this is dropped.
pub(crate) struct Terminal {
    settings: Termios,
    resizing: tokio::task::JoinHandle<()>,
    output: Option<thread::JoinHandle<()>>,
}

/// The standard input, output and error to give to a program.
pub(crate) fn standard_streams() -> Result<([OwnedFd; 3], Option<Terminal>)> {
    let input = io::stdin().as_fd().try_clone_to_owned()?;
    let output = io::stdout().as_fd().try_clone_to_owned()?;
    let errors = io::stderr().as_fd().try_clone_to_owned()?;
    if !input.is_terminal() || !output.is_terminal() {
        return Ok(([input, output, errors], None));
    }
    let pair = nix::pty::openpty(None, None).context("cannot open a pseudo-terminal")?;
    let errors = if errors.is_terminal() { pair.slave.try_clone()? } else { errors };
    let streams = [pair.slave.try_clone()?, pair.slave, errors];
    Ok((streams, Some(Terminal::relay(input.into(), output.into(), pair.master.into())?)))
}

impl Terminal {
    fn relay(mut keyboard: File, mut screen: File, master: File) -> Result<Self> {
        let (mut to_program, mut from_program) = (master.try_clone()?, master.try_clone()?);
        let mut window_changes = signal(SignalKind::window_change())?;
        let copy_size = move || {
            let size = termios::tcgetwinsize(io::stdout());
            let _ = size.and_then(|size| termios::tcsetwinsize(&master, size));
        };
        copy_size();
        let resizing = tokio::spawn(async move {
            while window_changes.recv().await.is_some() {
                copy_size();
            }
        });

        let settings = termios::tcgetattr(&keyboard)?;
        let mut raw = settings.clone();
        raw.make_raw();
        termios::tcsetattr(&keyboard, OptionalActions::Drain, &raw)?;
        thread::spawn(move || io::copy(&mut keyboard, &mut to_program));
        // Reading fails once the program has closed its side, which is the normal end.
        let output = thread::spawn(move || drop(io::copy(&mut from_program, &mut screen)));
        Ok(Self { settings, resizing, output: Some(output) })
    }

    /// Waits until the last output of the program, which has ended, is on the screen.
    pub(crate) fn drain(mut self) {
        let _ = self.output.take().map(thread::JoinHandle::join);
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.resizing.abort();
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Drain, &self.settings);
    }
}
