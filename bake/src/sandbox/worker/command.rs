//! Runs a command inside a tree, the same way for root and for an ordinary user.

use std::ffi::CString;
use std::io::{self, BufRead, BufReader, IsTerminal, PipeReader};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, WaitOptions};
use rustix::thread::CapabilitySet;

use super::excerpt::Excerpt;
use super::secrets;
use crate::sandbox::protocol::Message;

const ENVIRONMENT: [(&str, &str); 10] = [
    // A stage can override one of the tree's programs by putting a script into /run/kbake/bin.
    ("PATH", "/run/kbake/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
    ("HOME", "/root"),
    ("LC_ALL", "C.UTF-8"),
    ("TZ", "UTC"),
    ("DEBIAN_FRONTEND", "noninteractive"),
    ("DEBCONF_NONINTERACTIVE_SEEN", "true"),
    ("SYSTEMD_OFFLINE", "1"),
    // Without these, the order of sets in compiled Python, and which modules get compiled, would
    // vary.
    ("PYTHONHASHSEED", "0"),
    ("PYTHONDONTWRITEBYTECODE", "1"),
    ("PERL_HASH_SEED", "0"),
];
/// The capabilities that commands keep: enough to own and install files, but not to mount, make
/// devices or leave the root.
const CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::SETFCAP)
    .union(CapabilitySet::AUDIT_WRITE)
    .union(CapabilitySet::NET_RAW);
/// The limit on open files. It is low because old apt and Python close every possible descriptor
/// before each fork.
const OPEN_FILES: u64 = 1024;

/// How many commands are running.
static RUNNING: Mutex<usize> = Mutex::new(0);

/// Sets what commands would otherwise inherit from the user's shell and machine.
pub(super) fn prepare() -> Result<()> {
    rustix::process::umask(0o022.into());
    rustix::system::sethostname(b"localhost")?;
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    let current = Some(maximum.unwrap_or(OPEN_FILES).min(OPEN_FILES));
    Ok(rustix::process::setrlimit(Resource::Nofile, Rlimit { current, maximum })?)
}

pub(super) fn run(
    tree: &Path,
    words: &[String],
    variables: &[(String, String)],
    capture: bool,
) -> Result<String> {
    // A built-in script is run as `sh -c TEXT NAME`.
    let name = match words {
        [_, flag, _, name, ..] if flag == "-c" => name,
        _ => &words[0],
    };
    let name = name.rsplit('/').next().unwrap_or(name);
    let (output, input) = io::pipe()?;
    let mut command = confined(tree, words, variables, None)?;
    command.stdin(Stdio::null()).stdout(input.try_clone()?).stderr(input);

    let reader = std::thread::spawn(move || read_output(output, capture));
    let status = run_to_end(command);
    let (captured, excerpt) = reader.join().expect("a panic ends the process");

    let status = status.with_context(|| format!("cannot start {name} in the image"))?;
    if !status.success() {
        match excerpt.into_text().as_str() {
            "" => bail!("{name} ended with {status}, and printed nothing"),
            text => bail!("{name} ended with {status}; its last output was:\n{text}"),
        }
    }
    Ok(captured.join("\n"))
}

/// Runs a command on the user's standard streams, and returns its exit status as a shell gives it.
pub(super) fn interact(
    tree: &Path,
    words: &[String],
    variables: &[(String, String)],
    [input, output, errors]: [OwnedFd; 3],
) -> Result<u8> {
    // If both are terminals, they are the pseudo-terminal that kbake has made for this command.
    let has_terminal = input.is_terminal() && output.is_terminal();
    let terminal = has_terminal.then(|| input.try_clone()).transpose()?;
    let mut command = confined(tree, words, variables, terminal)?;
    command.stdin(input).stdout(output).stderr(errors);
    let status = run_to_end(command);
    let status = status.with_context(|| format!("cannot start {} in the image", words[0]))?;
    Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}

fn run_to_end(mut command: Command) -> io::Result<ExitStatus> {
    *RUNNING.lock() += 1;
    let status = command.status();
    drop(command);
    end_strays();
    status
}

#[expect(unsafe_code)]
fn confined(
    tree: &Path,
    words: &[String],
    variables: &[(String, String)],
    terminal: Option<OwnedFd>,
) -> Result<Command> {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).env_clear().envs(ENVIRONMENT).envs(variables.iter().cloned());
    command.envs(super::emulators::VARIABLE.get().copied());
    let root = CString::new(tree.as_os_str().as_bytes())?;
    let enter = move || {
        rustix::process::chroot(&*root)?;
        rustix::process::chdir(c"/")?;
        // Without a terminal, nothing can stop to ask a question.
        rustix::process::setsid()?;
        terminal.as_ref().map(rustix::process::ioctl_tiocsctty).transpose()?;
        for capability in CapabilitySet::all().difference(CAPABILITIES) {
            // This fails only for a capability that is newer than the kernel.
            let _ = rustix::thread::remove_capability_from_bounding_set(capability);
        }
        Ok(())
    };
    // SAFETY: between fork and exec, `enter` makes only system calls, and allocates nothing.
    unsafe { command.pre_exec(enter) };
    Ok(command)
}

/// Reads a command's output to its end. The lines are returned if `capture` is set, and are
/// otherwise sent to the parent, which shows them in a verbose run.
fn read_output(output: PipeReader, capture: bool) -> (Vec<String>, Excerpt) {
    let mut captured = Vec::new();
    let mut excerpt = Excerpt::default();
    for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
        let shown = secrets::mask(&line).trim_end().to_owned();
        if capture {
            captured.push(String::from_utf8_lossy(&line).trim_end().to_owned());
        } else {
            super::reply::send(&Message::Output(shown.clone()));
        }
        excerpt.add(shown);
    }
    (captured, excerpt)
}

/// Once no command runs, kills the daemons that they left: one could hold a pipe, or change files.
fn end_strays() {
    let mut running = RUNNING.lock();
    *running -= 1;
    // For the first process of a PID namespace, -1 means all the others in it and nothing more.
    if *running == 0 && rustix::process::getpid().is_init() {
        let _ = kill(Pid::from_raw(-1), Signal::SIGKILL);
        while rustix::process::wait(WaitOptions::empty()).is_ok() {}
    }
}
