//! Temporary folders that a later run removes if this one is killed.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::error::Advise;

const PREFIX: &str = "kbake-scratch-";

/// A folder in `TMPDIR`. It is locked while it is in use, which tells it from an abandoned one.
#[derive(Debug)]
pub struct Scratch {
    /// Inside the locked folder, so that its user is free to lock it too.
    path: PathBuf,
    _folder: TempDir,
    _lock: File,
}

impl Scratch {
    /// Makes a folder, and removes those that killed runs have left.
    pub fn new() -> Result<Self> {
        let parent = std::env::temp_dir();
        remove_abandoned(&parent);
        Self::within(&parent)
            .context("cannot make a temporary folder")
            .hint("set TMPDIR to a folder that you can write to")
    }

    fn within(parent: &Path) -> io::Result<Self> {
        loop {
            let folder = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?;
            let lock = match File::open(folder.path()) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                lock => lock?,
            };
            // Where folders cannot be locked, as on NFS, no other run can take this one either.
            let _ = lock.lock();
            // Until it was locked, another run could take it for abandoned.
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

/// What cannot be removed, such as another user's folder, stays.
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
