//! Which entries of the cache are in use, so that pruning can spare them.
//!
//! A run holds a lease from its start to its end, and sets an entry's time before it relies on it.
//! Whatever is no older than the oldest live lease may therefore be in use. Pruning shuts out both
//! steps while it decides and removes.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use kbake_common::caller;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW};
use tempfile::NamedTempFile;

pub(super) const LEASES: &str = "runs";
const GATE: &str = "lock";

#[derive(Debug)]
pub(super) struct Lease {
    root: PathBuf,
    _file: NamedTempFile,
}

impl Lease {
    pub(super) fn take(root: &Path) -> Result<Self> {
        let gate = gate(root)?;
        gate.lock_shared()?;
        let file = NamedTempFile::new_in(root.join(LEASES))?;
        file.as_file().lock()?;
        caller::hand_over(file.path())?;
        Ok(Self { root: root.to_owned(), _file: file })
    }

    /// If `path` is still there afterwards, it stays for as long as the lease.
    pub(super) fn claim(&self, path: &Path) {
        // A failure costs at worst a download, should the cache be pruned just now.
        let _gate = gate(&self.root).and_then(|gate| Ok(gate.lock_shared().map(|()| gate)?));
        let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
        let times = Timestamps { last_access: now, last_modification: now };
        let _ = rustix::fs::utimensat(CWD, path, &times, AtFlags::empty());
    }
}

/// Keeps runs from starting and from claiming entries, until it is dropped.
pub(super) struct Standstill {
    /// When the oldest run began that is still going.
    pub(super) oldest_run: Option<SystemTime>,
    _gate: File,
}

impl Standstill {
    pub(super) fn begin(root: &Path) -> Result<Self> {
        let (gate, mut starts) = (gate(root)?, Vec::new());
        gate.lock()?;
        for entry in fs_err::read_dir(root.join(LEASES))? {
            let path = entry?.path();
            // Its run may just have ended.
            let Ok(lease) = File::open(&path) else { continue };
            match lease.try_lock_shared() {
                Err(TryLockError::WouldBlock) => starts.push(lease.metadata()?.modified()?),
                // That run was killed.
                _ => drop(fs_err::remove_file(&path)),
            }
        }
        Ok(Self { oldest_run: starts.into_iter().min(), _gate: gate })
    }
}

/// Opened anew for each use, as threads that shared one would undo each other's lock.
fn gate(root: &Path) -> Result<File> {
    let path = root.join(GATE);
    let mut options = fs_err::OpenOptions::new();
    options.read(true).append(true);
    if let Ok(new) = options.clone().create_new(true).open(&path) {
        caller::hand_over(&path)?;
        return Ok(new.into_file());
    }
    // Only NFS needs the right to write for a lock, and the file may be another user's.
    Ok(options.open(&path).or_else(|_| fs_err::File::open(&path))?.into_file())
}
