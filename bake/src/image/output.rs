//! The output folder: locked for one bake, and changed only when a whole new image is ready.

use std::fs::TryLockError;
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kbake_common::error::Advise;
use kbake_common::image::{Image, RESULT_FILES};
use kbake_common::{caller, fail, reject};

use super::ownership::{disk_of_result, is_from_bake, listed_digest};
use crate::formats::{self, Format, raw};
use crate::lock::Lock;
use crate::sandbox::Sandbox;
use crate::setting_names::OUTPUT;
use crate::stages::describe::{CHECKSUMS, SBOM};

/// The subfolder in which a bake writes its files.
const DRAFT: &str = ".kbake-draft";
/// The name that the draft folder gets when all its files are written. If kbake is killed while it
/// moves them out of there, the next run finishes the move.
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
        output.check_no_file_is_lost()?;
        Ok(output)
    }

    /// Fails if this bake would replace a file that no earlier bake wrote.
    fn check_no_file_is_lost(&self) -> Result<()> {
        for name in self.files() {
            if self.folder.join(name).symlink_metadata().is_ok()
                && !is_from_bake(&self.folder, name)
            {
                reject!(
                    "{} has a {name} that is not from a kbake image, or has been changed since", self.folder.display();
                    "move or remove it, or name another {OUTPUT}"
                );
            }
        }
        Ok(())
    }

    /// Finishes or discards the work of a killed run, and creates an empty draft folder.
    fn recover(&self) -> Result<()> {
        if self.folder.join(READY).is_dir() {
            self.move_into_place()?;
        }
        match fs_err::remove_dir_all(self.draft()) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
            _ => {}
        }
        // Whether the disk holds secrets is known only once it is written.
        std::fs::DirBuilder::new().mode(0o700).create(self.draft())?;
        Ok(caller::hand_over(&self.draft())?)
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

    /// Avoids waiting for the old disk to be deleted, since freeing a large file is slow.
    ///
    /// Its cached pages are dropped now. The sandbox holds it open, so its blocks are freed only
    /// after the bake.
    pub(super) async fn defer_freeing_old_disk(&self, sandbox: &Sandbox) {
        let Ok(path) = std::path::absolute(self.folder.join(raw::FILE)) else { return };
        let Ok(disk) = std::fs::File::open(&path) else { return };
        std::thread::spawn(move || {
            rustix::fs::fadvise(disk, 0, None, rustix::fs::Advice::DontNeed)
        });
        // This is only an optimisation, so its failure is ignored.
        let _ = sandbox.hold_open(path).await;
    }

    /// Replaces the folder's image with the draft. A disk that `holds_secrets` is closed to other
    /// users, in every format.
    pub(super) fn commit(&self, holds_secrets: bool) -> Result<()> {
        self.check_no_file_is_lost()?;
        for name in self.files() {
            let path = self.draft().join(name);
            let file = fs_err::File::open(&path)?;
            if holds_secrets && formats::ALL.iter().any(|format| format.file() == name) {
                file.set_permissions(PermissionsExt::from_mode(0o600))?;
            }
            caller::hand_over(&path)?;
            file.sync_all()?;
        }
        fs_err::rename(self.draft(), self.folder.join(READY))?;
        self.move_into_place()
    }

    /// Moves the finished files into the output folder. It is safe to repeat after an interruption.
    fn move_into_place(&self) -> Result<()> {
        let ready = self.folder.join(READY);
        self.remove_outdated(&ready)?;
        for name in files(&formats::ALL).iter().filter(|name| ready.join(name).exists()) {
            fs_err::rename(ready.join(name), self.folder.join(name))?;
        }
        Ok(fs_err::remove_dir(ready)?)
    }

    /// Removes kbake's files that belong to the old disk, and that the image in `ready` lacks.
    fn remove_outdated(&self, ready: &Path) -> Result<()> {
        // If image.json has been moved already, an earlier run has done this.
        let Ok(new) = Image::load(ready) else { return Ok(()) };
        for name in converted(&formats::ALL) {
            let path = self.folder.join(name);
            if listed_digest(ready, name).is_none() && is_from_bake(&self.folder, name) {
                fs_err::remove_file(path)?;
            }
        }
        for path in RESULT_FILES.map(|name| self.folder.join(name)) {
            if disk_of_result(&path).is_some_and(|disk| disk != new.disk.digest) {
                fs_err::remove_file(path)?;
            }
        }
        Ok(())
    }
}

/// The names of the files of an image with these `formats`, in the order in which they are moved
/// into place. `SHA256SUMS` is last, because the old one shows which of the old files kbake wrote.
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
    use kbake_common::digest::Digest;
    use kbake_common::error::Report;
    use serde_json::json;

    use super::*;

    /// Commits an image whose disk has the content `disk` in each of `formats`.
    fn bake(folder: &Path, disk: &str, formats: &[Format], holds_secrets: bool) -> Result<()> {
        let output = Output::lock(folder, formats)?;
        let digest = Digest::of(disk);
        let image = json!({
            "format": 1, "kbake": "0.3.0", "created": "2026-01-01T00:00:00Z", "distro": "trixie",
            "architecture": "amd64", "kernel": "6.12", "kubernetes": { "version": "v1.32.3" },
            "runtime": { "name": "containerd", "version": "2.0.0" }, "preloaded_images": [],
            "user": "admin", "hardware": { "boot_modes": [], "ena": true, "nvme": true, "imdsv2": true },
            "disk": { "file": raw::FILE, "size": 3, "digest": digest, "root": 0..3, "used": [] },
        });
        let sums = String::from_iter(formats.iter().map(|it| format!("{}  {it}\n", digest.hex())));
        for name in output.files() {
            let text = match name {
                Image::FILE => image.to_string(),
                CHECKSUMS => sums.clone(),
                _ => disk.to_owned(),
            };
            fs_err::write(output.draft().join(name), text)?;
        }
        output.commit(holds_secrets)
    }

    #[test]
    fn a_disk_that_the_user_wrote_is_neither_replaced_nor_removed() {
        for first_formats in [&[Format::Raw], &[Format::Qcow2]] {
            let folder = tempfile::tempdir().unwrap();
            let qcow2 = folder.path().join("disk.qcow2");
            bake(folder.path(), "old", first_formats, false).unwrap();
            fs_err::write(&qcow2, "the user's").unwrap();

            let refusal = bake(folder.path(), "new", &[Format::Qcow2], false).unwrap_err();
            assert!(Report::from(&refusal).causes[0].contains("has a disk.qcow2 that is not from"));
            bake(folder.path(), "new", &[Format::Raw], false).unwrap();
            assert_eq!(fs_err::read_to_string(&qcow2).unwrap(), "the user's");
        }
    }

    #[test]
    fn results_and_conversions_go_with_their_disk() {
        let folder = tempfile::tempdir().unwrap();
        let existing =
            || ["amis.json", "gce.json", "disk.vhd"].map(|it| folder.path().join(it).exists());
        bake(folder.path(), "old", &[Format::Vhd], false).unwrap();
        fs_err::write(
            folder.path().join("amis.json"),
            format!("\u{feff}{}", json!({ "digest": Digest::of("old") })),
        )
        .unwrap();
        fs_err::write(folder.path().join("gce.json"), r#"{"type": "service_account"}"#).unwrap();

        bake(folder.path(), "old", &[Format::Vhd], false).unwrap();
        assert_eq!(existing(), [true, true, true]);
        bake(folder.path(), "new", &[Format::Raw], false).unwrap();
        assert_eq!(existing(), [false, true, false]);
    }

    #[test]
    fn a_disk_with_secrets_is_private_in_every_format() {
        let folder = tempfile::tempdir().unwrap();
        let mode = |name| folder.path().join(name).metadata().unwrap().permissions().mode() & 0o777;
        bake(folder.path(), "open", &[Format::Gce], false).unwrap();
        assert_eq!(["disk.raw", "disk.gce.tar.gz"].map(mode), [mode(Image::FILE); 2]);
        bake(folder.path(), "secret", &[Format::Gce], true).unwrap();
        assert_eq!(["disk.raw", "disk.gce.tar.gz"].map(mode), [0o600; 2]);
    }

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
