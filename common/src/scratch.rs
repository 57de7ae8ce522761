//! Temporary folders that a later run removes if this one is killed.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::error::Advise;

const PREFIX: &str = "kbake-scratch-";
const SET_TMPDIR: &str = "set TMPDIR to a folder that you can write to";

/// A folder in `TMPDIR` that only its owner can enter, since it may hold secrets.
///
/// It is locked while it is in use, so that other runs can tell it from an abandoned one.
#[derive(Debug)]
pub struct Scratch {
    /// A subfolder of the locked folder, so that the caller can take a lock of its own on it.
    path: PathBuf,
    _folder: TempDir,
    _lock: File,
}

impl Scratch {
    /// Makes a folder, and removes those that killed runs have left.
    pub fn new() -> Result<Self> {
        Self::create(&std::env::temp_dir())
    }

    /// Like [`Self::new`], for files as large as a disk.
    pub fn for_large_files() -> Result<Self> {
        Self::create(&folder_for_large_files())
    }

    /// A file that may grow as large as a disk. It has no name, so it goes however kbake ends.
    pub fn unnamed_file() -> Result<File> {
        tempfile::tempfile_in(folder_for_large_files())
            .context("cannot make a temporary file")
            .hint(SET_TMPDIR)
    }

    fn create(parent: &Path) -> Result<Self> {
        remove_abandoned(parent);
        Self::within(parent).context("cannot make a temporary folder").hint(SET_TMPDIR)
    }

    fn within(parent: &Path) -> io::Result<Self> {
        loop {
            let folder = tempfile::Builder::new()
                .prefix(PREFIX)
                .permissions(Permissions::from_mode(0o700))
                .tempdir_in(parent)?;
            let lock = match File::open(folder.path()) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                lock => lock?,
            };
            // Ignore a failure: where folders cannot be locked, as on NFS, no run removes them.
            let _ = lock.lock();
            // Another run may have removed the folder as abandoned just before it was locked.
            if folder.path().exists() {
                let path = folder.path().join("files");
                fs_err::create_dir(&path)?;
                return Ok(Self { path, _folder: folder, _lock: lock });
            }
        }
    }

    /// The folder.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// `TMPDIR`, or else `/var/tmp`, because many systems keep `/tmp` in memory.
fn folder_for_large_files() -> PathBuf {
    std::env::var_os("TMPDIR").filter(|path| !path.is_empty()).unwrap_or("/var/tmp".into()).into()
}

/// Removes the scratch folders that no run has locked. It skips any that it cannot remove.
fn remove_abandoned(parent: &Path) {
    for entry in parent.read_dir().into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && entry.file_type().is_ok_and(|kind| kind.is_dir())
            && let Ok(folder) = File::open(entry.path())
            && folder.try_lock().is_ok()
        {
            let _ = fs_err::remove_dir_all(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_users_cannot_enter_it() {
        let scratch = Scratch::new().unwrap();
        let mode = scratch.path().parent().unwrap().metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o700);
    }

    #[test]
    fn only_a_folder_of_ours_that_nobody_holds_is_removed() {
        let parent = tempfile::tempdir().unwrap();
        let [abandoned, foreign] = ["kbake-scratch-1", "other"].map(|it| parent.path().join(it));
        for folder in [&abandoned, &foreign] {
            fs_err::create_dir_all(folder.join("inner")).unwrap();
        }
        let live = Scratch::within(parent.path()).unwrap();
        remove_abandoned(parent.path());
        assert_eq!([&abandoned, &foreign, live.path()].map(Path::exists), [false, true, true]);
        File::open(live.path()).unwrap().try_lock().unwrap();
    }
}
