//! The output folder: locked for one bake, and changed only when a whole new image is ready.

use std::fs::TryLockError;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kbake_common::error::Advise;
use kbake_common::image::Image;
use kbake_common::{caller, fail, reject};

use crate::formats::{self, Format, raw};
use crate::lock::Lock;
use crate::sandbox::Sandbox;
use crate::setting_names::OUTPUT;
use crate::stages::describe::{CHECKSUMS, SBOM};

/// Holds the new files while they are written.
const DRAFT: &str = ".kbake-draft";
/// The draft's name once it is whole. From then on, even the next run completes the change.
const READY: &str = Image::READY_FOLDER;

pub(super) struct Output {
    folder: PathBuf,
    /// Whether this bake made the folder, and should remove it if it fails.
    is_new: bool,
    formats: Vec<Format>,
    _lock: std::fs::File,
}

impl Output {
    pub(super) fn lock(folder: &Path, formats: &[Format]) -> Result<Self> {
        let is_new = !folder.exists();
        let unwritable = || format!("cannot write to {}", folder.display());
        let hint = format!("name a folder that you can write to with {OUTPUT}");
        caller::create_folder(folder).with_context(unwritable).hint(&hint).invalid()?;
        let (lock, _) = fs_err::File::open(folder)?.into_parts();
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                fail!("another bake is writing to {}", folder.display(); "wait for it, or name another {OUTPUT}")
            }
            locked => locked.with_context(|| format!("cannot lock {}", folder.display()))?,
        }
        let output =
            Self { folder: folder.to_owned(), is_new, formats: formats.to_vec(), _lock: lock };
        output.recover().with_context(unwritable).hint(hint)?;
        // A lock may well be kept where its image is baked.
        let is_foreign = |name: &&str| {
            folder.join(name).symlink_metadata().is_ok()
                && (*name != Lock::FILE || Lock::load(folder).is_err())
        };
        if Image::load(folder).is_err()
            && let Some(name) = output.files().into_iter().find(is_foreign)
        {
            reject!(
                "{} has a {name} that is not from a kbake image", folder.display();
                "remove it, or name another {OUTPUT}"
            );
        }
        Ok(output)
    }

    /// Deals with what a killed run left, and starts an empty draft.
    fn recover(&self) -> Result<()> {
        if self.folder.join(READY).is_dir() {
            self.move_into_place()?;
        }
        match fs_err::remove_dir_all(self.draft()) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(caller::create_folder(&self.draft())?),
        }
    }

    /// The files that this bake writes.
    pub(super) fn files(&self) -> Vec<&'static str> {
        files(&self.formats)
    }

    pub(super) fn folder(&self) -> &Path {
        &self.folder
    }

    /// The folder in which to write the new files.
    pub(super) fn draft(&self) -> PathBuf {
        self.folder.join(DRAFT)
    }

    /// Keeps the old disk from holding up its replacement, as freeing a large file is slow.
    ///
    /// Its cached pages are dropped now, and its blocks are freed when `sandbox` ends.
    pub(super) async fn retire_old_disk(&self, sandbox: &Sandbox) {
        let Ok(path) = std::path::absolute(self.folder.join(raw::FILE)) else { return };
        let Ok(disk) = std::fs::File::open(&path) else { return };
        std::thread::spawn(move || {
            rustix::fs::fadvise(disk, 0, None, rustix::fs::Advice::DontNeed)
        });
        // A failure costs only time.
        let _ = sandbox.hold_open(path).await;
    }

    /// Replaces the folder's image with the draft.
    pub(super) fn commit(&self) -> Result<()> {
        for entry in fs_err::read_dir(self.draft())? {
            let path = entry?.path();
            caller::hand_over(&path)?;
            fs_err::File::open(path)?.sync_all()?;
        }
        fs_err::rename(self.draft(), self.folder.join(READY))?;
        self.move_into_place()
    }

    fn move_into_place(&self) -> Result<()> {
        let ready = self.folder.join(READY);
        // A conversion of the old disk must not stand beside the new one. A user's own is not listed.
        for file in converted(&formats::ALL) {
            let is_listed = |folder: &Path| {
                let sums = fs_err::read_to_string(folder.join(CHECKSUMS)).ok()?;
                Some(sums.lines().any(|line| line.ends_with(file)))
            };
            if is_listed(&self.folder) == Some(true) && is_listed(&ready) == Some(false) {
                let _ = fs_err::remove_file(self.folder.join(file));
            }
        }
        for name in files(&formats::ALL).iter().filter(|name| ready.join(name).exists()) {
            fs_err::rename(ready.join(name), self.folder.join(name))?;
        }
        Ok(fs_err::remove_dir(ready)?)
    }
}

/// The files of an image in `formats`. The checksums come last, as they say which are kbake's.
fn files(formats: &[Format]) -> Vec<&'static str> {
    let disks = [raw::FILE].into_iter().chain(converted(formats));
    disks.chain([Image::FILE, Lock::FILE, SBOM, CHECKSUMS]).collect()
}

fn converted(formats: &[Format]) -> impl Iterator<Item = &'static str> {
    formats.iter().map(|format| format.file()).filter(|&file| file != raw::FILE)
}

impl Drop for Output {
    fn drop(&mut self) {
        // What cannot be removed now is removed by the next run.
        let _ = fs_err::remove_dir_all(self.draft());
        if self.is_new {
            let _ = fs_err::remove_dir(&self.folder);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_that_was_cut_short_is_completed() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path();
        fs_err::create_dir(path.join(READY)).unwrap();
        fs_err::write(path.join(CHECKSUMS), "old").unwrap();
        fs_err::write(path.join(READY).join(CHECKSUMS), "new").unwrap();

        drop(Output::lock(path, &[]));

        assert_eq!(fs_err::read_to_string(path.join(CHECKSUMS)).unwrap(), "new");
        assert_eq!(fs_err::read_dir(path).unwrap().count(), 1);
    }
}
