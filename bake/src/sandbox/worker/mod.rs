//! The sandbox's own process: enters the namespaces, and then serves calls until kbake exits.

mod archive;
mod command;
mod emulators;
mod excerpt;
mod mounts;
mod place;
mod reply;
mod secrets;
mod survey;
mod tree;

use std::io::{self, BufWriter, Read, Write};
use std::path::Path;
use std::process::{Command, exit};

use anyhow::{Result, anyhow};
use kbake_common::error::find;
use rustix::thread::UnshareFlags;
use serde_json::{Value, to_value};

use self::reply::answer;
use self::tree::Tree;
use super::descriptors;
use super::protocol::{self, Call, Request};
use crate::software::Software;
use crate::unpack::deb;
use crate::{ext4, host};

/// Becomes the sandbox if this process was started as one, and otherwise returns.
///
/// A program that bakes must call this first in `main`, before it has threads: a bake starts the
/// running executable again to enter its namespaces.
pub fn run_if_sandbox() {
    match std::env::args_os().nth(1) {
        Some(role) if role == protocol::UNSHARE => exit(enter().unwrap_or(1)),
        Some(role) if role == protocol::SERVE && rustix::process::getpid().is_init() => serve(),
        Some(role) if role == host::command::ROLE => {
            let _ = writeln!(io::stderr(), "{:#}", host::command::become_program().unwrap_err());
            exit(127);
        }
        _ => {}
    }
}

/// Creates the namespaces, starts the serving process in them, and waits for it. A second process
/// is needed because only the children of the caller of `unshare` are in the new PID namespace.
fn enter() -> Result<i32> {
    let unshared = unshare().map_err(|error| match error.kind() {
        // The kernel reports this limit as "No space left on device", which would mislead the user.
        io::ErrorKind::StorageFull => {
            anyhow!("a limit in /proc/sys/user allows no more namespaces")
        }
        _ => anyhow::Error::from(error).context("the kernel refused to create the namespaces"),
    });
    answer(protocol::STARTUP_ID, unshared.map(|()| Value::Null), || false);
    // Wait for the byte by which kbake says that it has mapped our ids. The read is unbuffered,
    // since the bytes that follow are for the child.
    if rustix::io::read(io::stdin(), &mut [0])? == 0 {
        return Ok(1);
    }
    let mut child = Command::new("/proc/self/exe");
    Ok(child.arg(protocol::SERVE).args(std::env::args_os().skip(2)).status()?.code().unwrap_or(1))
}

fn has_user_namespace() -> bool {
    std::env::args_os().nth(2).is_some_and(|it| it == protocol::USER_NAMESPACE)
}

#[expect(unsafe_code)]
fn unshare() -> io::Result<()> {
    let mut flags = UnshareFlags::NEWNS
        | UnshareFlags::NEWPID
        | UnshareFlags::NEWNET
        | UnshareFlags::NEWUTS
        | UnshareFlags::NEWIPC;
    flags.set(UnshareFlags::NEWUSER, has_user_namespace());
    // SAFETY: only `FILES` is unsound, as it would hide file descriptors from other threads.
    Ok(unsafe { rustix::thread::unshare_unsafe(flags) }?)
}

fn serve() -> ! {
    // End the process when any thread panics, or the bake would wait for that call's answer
    // forever.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        exit(101);
    }));
    for line in io::stdin().lines().map_while(Result::ok) {
        let Request { id, tree, call } = serde_json::from_str(&line).expect("kbake wrote it");
        std::thread::spawn(move || {
            let has_tree = !matches!(
                call,
                Call::Start
                    | Call::HoldOpen { .. }
                    | Call::Create { .. }
                    | Call::OpenEmulators
                    | Call::AddEmulator { .. }
            );
            let is_full = || has_tree && mounts::is_full(&tree);
            answer(id, execute(&tree, call), is_full);
        });
    }
    exit(0)
}

fn execute(path: &Path, call: Call) -> Result<Value> {
    let tree = || Tree::open(path);
    // Joining paths is safe only for kbake's own mount points, which are reached through no link.
    let inside = |name: &Path| name.strip_prefix("/").map(|name| path.join(name));
    let done = |result: Result<()>| result.map(|()| Value::Null);
    match call {
        Call::Start => done(mounts::start(path).and_then(|()| command::prepare())),
        // Without a user namespace, binfmt_misc would be the host's own, which kbake must not
        // change.
        Call::OpenEmulators => Ok((has_user_namespace() && emulators::open(path)?).into()),
        Call::AddEmulator { architecture, program } => {
            done(emulators::add(path, architecture, &program))
        }
        Call::HoldOpen { file } => done(Ok(fs_err::File::open(file).map(std::mem::forget)?)),
        Call::Create { capacity } => done(mounts::create(path, capacity)),
        Call::Bind { source, path, kind } => {
            done(mounts::bind_into(&tree()?, &source, &path, kind))
        }
        Call::Place { entries } => done(place::all(&tree()?, &entries)),
        Call::Inflate { deb, path } => {
            // dpkg is the bottleneck, so decompression runs at a lower priority.
            let _ = rustix::process::nice(10);
            let mut file = BufWriter::with_capacity(1 << 18, tree()?.create_file(&path)?);
            done(deb::inflate(&deb, &mut file).and_then(|()| Ok(file.flush()?)))
        }
        Call::UnpackDeb { deb } => {
            let tree = tree()?;
            let package = tree.open_file(&deb)?;
            done(deb::with_member(package, "data.tar", |data| archive::unpack(&tree, data)))
        }
        Call::Unpack { tar } => done(archive::unpack(&tree()?, fs_err::File::open(tar)?)),
        Call::UnpackStream => {
            let [pipe] = descriptors::receive()?;
            done(archive::unpack(&tree()?, io::PipeReader::from(pipe)))
        }
        Call::Pack { tar, for_cache } => Ok(to_value(archive::pack(path, &tar, for_cache)?)?),
        Call::Run { command, variables, capture } => {
            command::run(path, &command, &variables, capture).map(Value::from)
        }
        Call::Interact { command, variables } => {
            command::interact(path, &command, &variables, descriptors::receive()?).map(Value::from)
        }
        Call::Conceal { secrets } => done(secrets::conceal(path, &secrets)),
        Call::CheckNoSecret => done(secrets::check_none_in(path)),
        Call::Read { path } => {
            let mut bytes = Vec::new();
            tree()?.open_file(&path)?.read_to_end(&mut bytes)?;
            Ok(hex::encode(bytes).into())
        }
        Call::Stamps => Ok(to_value(survey::stamps(path)?)?),
        Call::Software => Ok(to_value(Software::find(path, &survey::walk(path)?)?)?),
        Call::PublicDigests { files } => Ok(to_value(survey::public_digests(path, &files)?)?),
        Call::Clamp { time } => done(survey::clamp_times(path, time)),
        Call::Measure { folder, grafts } => {
            Ok(to_value(ext4::measure(&inside(&folder)?, grafts)?)?)
        }
        Call::FillExt4 { folder, disk, job } => {
            let disk = fs_err::OpenOptions::new().read(true).write(true).open(inside(&disk)?)?;
            match ext4::fill(&inside(&folder)?, disk.file(), job) {
                Err(error) if find::<ext4::Full>(&error).is_some() => Ok(false.into()),
                filled => filled.map(|()| true.into()),
            }
        }
    }
}
