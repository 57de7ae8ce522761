//! The checks of the machine itself. Each returns what it found.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use kbake_common::architecture::Architecture;
use kbake_common::error::Advise;
use kbake_common::fail;
use kbake_common::size::{MIB, Size};
use rustix::fs::{Access, access};
use rustix::io::Errno;

use crate::context::Context;
use crate::host;
use crate::sandbox::Entry;
use crate::stages::emulator;
use crate::vm::Qemu;

pub(super) async fn namespaces(context: &Context) -> Result<String> {
    let root = context.sandbox().await?.root("doctor", MIB).await?;
    // A container's own user namespace may have fewer ids than a Debian system uses.
    let nobodys = Entry { owner: Some("65534:65534".into()), ..Entry::file("/file", "") };
    root.place(vec![nobodys])
        .await
        .context("a file cannot be given to the user nobody")
        .hint("in a container, give its user namespace 65536 ids")?;
    Ok("a sandbox starts".into())
}

pub(super) async fn emulator(context: &Context, architecture: Architecture) -> Result<String> {
    let whose = if emulator::can_have_own(context, architecture).await? {
        "one of kbake's own"
    } else {
        "the host's"
    };
    Ok(format!("{whose} runs {architecture}'s programs"))
}

/// Checks that `folder` is writable and has `needed` bytes free, without creating it.
pub(super) fn room(folder: &Path, needed: u64) -> Result<String> {
    let (there, name) = (nearest_existing(folder)?, folder.display());
    ensure!(there.is_dir(), "{} is not a folder", there.display());
    access(&there, Access::WRITE_OK).with_context(|| format!("cannot write to {name}"))?;
    let (free, needed) = (Size(host::free_space(&there)?), Size(needed));
    ensure!(free >= needed, "{name} has {free} free, and a bake needs about {needed}");
    Ok(format!("{free} free in {name}"))
}

pub(super) fn share_a_disk(first: &Path, second: &Path) -> bool {
    let device = |folder| Some(nearest_existing(folder).ok()?.metadata().ok()?.dev());
    device(first) == device(second)
}

fn nearest_existing(path: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(path)?;
    Ok(path.ancestors().find(|it| it.exists()).unwrap_or(&path).to_owned())
}

pub(super) fn memory(needed: u64) -> Result<String> {
    let available = host::available_memory().context("/proc/meminfo cannot be read");
    let (available, needed) = (Size(available.hint("mount /proc")?), Size(needed));
    if available < needed {
        fail!(
            "{available} is available, and a bake needs about {needed}";
            "stop other programs, add swap, or raise the container's memory limit"
        );
    }
    Ok(format!("{available} available"))
}

pub(super) async fn kvm(qemu: &Qemu) -> Result<String> {
    if qemu.kvm_works().await {
        return Ok("it runs a guest".into());
    }
    let (fault, remedy) = match access("/dev/kvm", Access::READ_OK | Access::WRITE_OK) {
        Err(Errno::NOENT) => (
            "there is no /dev/kvm",
            "turn on virtualisation in the firmware or the host; give a container --device /dev/kvm",
        ),
        Err(_) => (
            "/dev/kvm is closed to you",
            "sudo usermod --append --groups kvm $USER, and log in again",
        ),
        Ok(()) => (
            "/dev/kvm runs no guest at speed",
            "turn on nested virtualisation in this machine's host",
        ),
    };
    fail!("{fault}, so each boot takes minutes"; "{remedy}")
}
