//! The mounts that make up a tree. None of them is seen outside the sandbox.

use std::ffi::CString;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags, StatVfsMountFlags};
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};

use super::tree::Tree;
use crate::sandbox::protocol::BindMount;

const DEVICES: [&str; 6] = ["full", "null", "random", "tty", "urandom", "zero"];
const DEVICE_LINKS: [(&str, &str); 4] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
];
/// The parts of `/proc` through which root could change the host, as sysctl in a script would.
const HOST_CONTROLS: [&str; 4] = ["sys", "sysrq-trigger", "irq", "bus"];
/// The files in `/proc` that describe the host's disks and drivers. They are hidden, because
/// mdadm's install scripts would copy what they say into the image.
const HOST_FACTS: [&str; 3] = ["mdstat", "modules", "partitions"];
const HUGE_PAGES: &str = "/sys/kernel/mm/transparent_hugepage/shmem_enabled";

pub(super) fn start(mount_point: &Path) -> Result<()> {
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    mount::mount_change("/", private).context("cannot make the mounts private")?;
    tmpfs(mount_point, "mode=0700")
}

/// Mounts an empty tree, in place of any that is there.
pub(super) fn create(tree: &Path, capacity: u64) -> Result<()> {
    if tree.exists() {
        mount::unmount(tree, UnmountFlags::DETACH)
            .context("cannot unmount a tree of the sandbox")?;
    } else {
        fs_err::create_dir(tree)?;
    }
    tmpfs(tree, &format!("mode=0755,size={capacity},nr_inodes=0"))?;
    for (name, mode) in [("dev", 0o755), ("run", 0o755), ("tmp", 0o1777)] {
        let folder = tree.join(name);
        fs_err::create_dir(&folder)?;
        rustix::fs::chmod(&folder, mode.into())?;
        tmpfs(&folder, &format!("mode={mode:o}"))?;
    }
    let dev = tree.join("dev");
    for name in DEVICES {
        fs_err::File::create(dev.join(name))?;
        bind(&Path::new("/dev").join(name), &dev.join(name))?;
    }
    for (name, target) in DEVICE_LINKS {
        fs_err::os::unix::fs::symlink(target, dev.join(name))?;
    }
    fs_err::create_dir(dev.join("shm"))?;

    let proc = tree.join("proc");
    fs_err::create_dir(&proc)?;
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    mount::mount("proc", &proc, "proc", flags, None).context("cannot mount /proc")?;
    for path in HOST_CONTROLS.map(|name| proc.join(name)).iter().filter(|path| path.exists()) {
        bind(path, path)?;
        make_read_only(path)?;
    }
    let facts = HOST_FACTS.map(|name| proc.join(name));
    facts.iter().filter(|path| path.exists()).try_for_each(|path| hide(path, &dev))
}

/// Makes `file` appear not to exist, by mounting a dangling link on it. The link is made in
/// `scratch`.
fn hide(file: &Path, scratch: &Path) -> Result<()> {
    let link = scratch.join("hidden");
    fs_err::os::unix::fs::symlink("/proc/absent", &link)?;
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    // Mount the link by its descriptor, because mounting it by its path would follow it.
    bind(&by_descriptor(&rustix::fs::open(&link, flags, Mode::empty())?), file)?;
    Ok(fs_err::remove_file(link)?)
}

fn by_descriptor(fd: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_raw_fd()).into()
}

pub(super) fn bind_into(tree: &Tree, source: &Path, path: &Path, kind: BindMount) -> Result<()> {
    // Mounting by descriptor keeps a link in the tree from leading the mount out of it.
    match kind {
        BindMount::File => bind(source, &by_descriptor(&tree.create_file(path)?)),
        BindMount::Tree => bind(source, &by_descriptor(&tree.create_folders(path)?)),
        BindMount::HostFolder => {
            let folder = tree.create_folders(path)?;
            mount::mount_bind_recursive(source, by_descriptor(&folder))
                .with_context(|| format!("cannot mount {}", source.display()))?;
            make_read_only(&by_descriptor(&tree.create_folders(path)?))
        }
    }
}

fn tmpfs(path: &Path, options: &str) -> Result<()> {
    // Large files are written and copied faster in huge pages, but not every kernel knows the option.
    let huge = if Path::new(HUGE_PAGES).exists() { ",huge=within_size" } else { "" };
    let options = CString::new(format!("{options}{huge}"))?;
    mount::mount("kbake", path, "tmpfs", MountFlags::NOATIME, &*options)
        .context("cannot mount a tmpfs")
}

fn bind(source: &Path, target: &Path) -> Result<()> {
    mount::mount_bind(source, target).with_context(|| format!("cannot mount {}", source.display()))
}

/// Remounts `path` read-only. Its other flags are repeated, as a user namespace may not clear them.
fn make_read_only(path: &Path) -> Result<()> {
    let kept = StatVfsMountFlags::NOSUID | StatVfsMountFlags::NODEV | StatVfsMountFlags::NOEXEC;
    let kept = (rustix::fs::statvfs(path)?.f_flag & kept).bits().try_into()?;
    let flags = MountFlags::from_bits_retain(kept) | MountFlags::BIND | MountFlags::RDONLY;
    mount::mount_remount(path, flags, "").context("cannot make a mount read-only")
}

/// Whether the tree is nearly full. It may not be quite full after an error, because a program that
/// runs out of space usually deletes the file that it was writing.
pub(super) fn is_full(tree: &Path) -> bool {
    rustix::fs::statvfs(tree).is_ok_and(|it| it.f_bfree < (it.f_blocks - it.f_bfree) / 8)
}
