//! What the machine that kbake runs on has: programs, memory and free disk space.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kbake_common::error::find;

/// Finds a program on the `PATH`, or else in /usr/bin or /bin, so that an empty `PATH` works too.
pub(crate) fn find_program(name: &str) -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).filter(|folder| folder.is_absolute());
    let folders = folders.chain(["/usr/bin", "/bin"].map(PathBuf::from));
    let found = folders.map(|folder| folder.join(name)).find(|candidate| candidate.is_file());
    found.with_context(|| format!("{name} is not installed"))
}

/// How many bytes of memory and swap are available to this process, or `None` if that is unknown.
pub(crate) fn available_memory() -> Option<u64> {
    let text = fs_err::read_to_string("/proc/meminfo").ok()?;
    let kibibytes = |name| {
        let line = text.lines().find_map(|line| line.strip_prefix(name))?;
        line.split_whitespace().next()?.parse::<u64>().ok()
    };
    let (memory, swap) = (kibibytes("MemAvailable:")? * 1024, kibibytes("SwapFree:")? * 1024);
    Some(memory.min(group_limit("memory.max")) + swap.min(group_limit("memory.swap.max")))
}

/// The lowest value of the limit `name` in this process's cgroup and its parents. It is needed
/// because in a container, /proc/meminfo shows the host's memory.
fn group_limit(name: &str) -> u64 {
    let groups = fs_err::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let limit = |group: &Path| {
        let file = Path::new("/sys/fs/cgroup").join(group).join(name);
        fs_err::read_to_string(file).ok()?.trim().parse().ok()
    };
    Path::new(own).ancestors().filter_map(limit).min().unwrap_or(u64::MAX)
}

pub(crate) fn free_space(folder: &Path) -> Result<u64> {
    let stats = rustix::fs::statvfs(folder)?;
    Ok(stats.f_bavail.saturating_mul(stats.f_frsize))
}

pub(crate) fn is_disk_full(error: &anyhow::Error) -> bool {
    let kind = find::<io::Error>(error).map(io::Error::kind);
    matches!(kind, Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
}
