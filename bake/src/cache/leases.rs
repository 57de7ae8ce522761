//! Tracks which entries of the cache are in use, so that pruning leaves them alone.
//!
//! Each run holds a lease, a locked file, from its start to its end, and updates an entry's
//! modification time before it uses the entry. So any entry that is newer than the oldest lease may
//! be in use. While pruning runs, a lock keeps runs from taking a lease or claiming an entry.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use kbake_common::caller;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW};
use tempfile::NamedTempFile;

pub(super) const LEASES: &str = "runs";
const LOCK_FILE: &str = "lock";

#[derive(Debug)]
pub(super) struct Lease {
    root: PathBuf,
    _file: NamedTempFile,
}

impl Lease {
    pub(super) fn take(root: &Path) -> Result<Self> {
        let lock_file = lock_file(root)?;
        lock_file.lock_shared()?;
        let file = NamedTempFile::new_in(root.join(LEASES))?;
        file.as_file().lock()?;
        caller::hand_over(file.path())?;
        Ok(Self { root: root.to_owned(), _file: file })
    }

    /// Marks `path` as in use. If it exists after this call, it is not pruned until the lease ends.
    pub(super) fn claim(&self, path: &Path) {
        // Ignore failures: at worst, a prune that runs right now removes the entry and it is
        // downloaded again.
        let _lock = lock_file(&self.root)
            .and_then(|lock_file| Ok(lock_file.lock_shared().map(|()| lock_file)?));
        let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
        let times = Timestamps { last_access: now, last_modification: now };
        let _ = rustix::fs::utimensat(CWD, path, &times, AtFlags::empty());
    }
}

/// Keeps runs from starting and from claiming entries, until it is dropped.
pub(super) struct PruneLock {
    /// The start time of the oldest run that is still going.
    pub(super) oldest_run: Option<SystemTime>,
    _lock: File,
}

impl PruneLock {
    pub(super) fn begin(root: &Path) -> Result<Self> {
        let (lock_file, mut starts) = (lock_file(root)?, Vec::new());
        lock_file.lock()?;
        for entry in fs_err::read_dir(root.join(LEASES))? {
            let path = entry?.path();
            // The file is gone if its run has just ended.
            let Ok(lease) = File::open(&path) else { continue };
            match lease.try_lock_shared() {
                Err(TryLockError::WouldBlock) => starts.push(lease.metadata()?.modified()?),
                // Nobody holds this lease, so its run was killed.
                _ => drop(fs_err::remove_file(&path)),
            }
        }
        Ok(Self { oldest_run: starts.into_iter().min(), _lock: lock_file })
    }
}

/// Opens the cache's lock file. Each use opens it again: threads that shared one descriptor would
/// release each other's lock.
fn lock_file(root: &Path) -> Result<File> {
    let path = root.join(LOCK_FILE);
    let mut options = fs_err::OpenOptions::new();
    options.read(true).append(true);
    if let Ok(new) = options.clone().create_new(true).open(&path) {
        caller::hand_over(&path)?;
        return Ok(new.into_file());
    }
    // Fall back to read-only, as the file may be another user's. Only NFS needs write access to
    // lock it.
    Ok(options.open(&path).or_else(|_| fs_err::File::open(&path))?.into_file())
}
