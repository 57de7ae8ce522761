//! Proves an image: looks at its disk, then boots it twice.

mod guest;
mod identity;
pub(crate) mod qemu;
mod rootfs;
mod seed;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use kbake_common::image::{Firmware, Hardware, Image};
use kbake_common::progress::Progress;
use kbake_common::reject;
use kbake_common::task::blocking;
use serde::Serialize;

use self::guest::Guest;
use self::qemu::Qemu;
pub(crate) use self::rootfs::open_root;
use crate::fetch::Cache;
use crate::plan::Plan;
use crate::settings::Settings;

/// How to verify.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Trial {
    /// How to boot.
    pub firmware: Firmware,
    /// How long each boot may take.
    pub time_limit: Duration,
}

impl Default for Trial {
    fn default() -> Self {
        // Emulated, a boot takes two minutes, or seven on a busy machine.
        Self { firmware: Firmware::Bios, time_limit: Duration::from_mins(15) }
    }
}

/// One thing that was looked at.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// `disk`, `first boot` or `second boot`.
    pub stage: &'static str,
    /// What should be true.
    pub name: String,
    /// Whether it is.
    pub passed: bool,
    /// What was found.
    pub detail: String,
}

impl Check {
    fn new(stage: &'static str, name: &str, outcome: Result<String>) -> Self {
        let passed = outcome.is_ok();
        let detail = outcome.unwrap_or_else(|error| format!("{error:#}"));
        Self { stage, name: name.to_owned(), passed, detail }
    }
}

/// What verifying found.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Verdict {
    /// Whether every check passed.
    pub passed: bool,
    /// In the order in which they ran.
    pub checks: Vec<Check>,
    /// All that the guest printed, if it was booted.
    pub console_log: Option<PathBuf>,
}

impl Trial {
    /// Fails if the image of `plan` does not boot with this firmware.
    pub fn check_image(&self, plan: &Plan) -> Result<()> {
        self.check_firmware(&plan.recipe.name, &plan.recipe.hardware)
    }

    /// Fails if this machine lacks what it takes to boot the image of `plan`.
    pub fn check_machine(&self, plan: &Plan) -> Result<()> {
        Qemu::locate(plan.recipe.architecture, self.firmware).map(drop)
    }

    fn check_firmware(&self, distro: &str, hardware: &Hardware) -> Result<()> {
        if !hardware.boot_modes.contains(&self.firmware) {
            let [asked, other] =
                if self.firmware == Firmware::Uefi { ["UEFI", "bios"] } else { ["BIOS", "uefi"] };
            reject!("{distro} does not boot by {asked}"; "verify it with the firmware `{other}`");
        }
        Ok(())
    }

    /// Verifies the image in `folder`, which stays unchanged. An error means that it could not be tried.
    pub async fn run(&self, folder: &Path, progress: &dyn Progress) -> Result<Verdict> {
        let image = Image::load(folder)?;
        self.check_firmware(&image.distro, &image.hardware)?;
        let disk = std::path::absolute(folder.join(&image.disk.file))?;
        let task = progress.task("Checking the disk", None);
        let mut checks = check_disk(&image, &disk).await?;
        drop(task);

        let mut console_log = None;
        // What is known to be bad is not worth minutes of booting.
        if checks.iter().all(|check| check.passed) {
            let qemu = Qemu::locate(image.architecture, self.firmware)?.tried(progress).await;
            let log =
                Cache::open(&Settings::from_environment()?.cache_folder)?.log(image.disk.digest)?;
            console_log = Some(log.path().to_owned());
            checks.extend(self.boot_with(qemu, &image, &disk, log, progress).await?);
        }
        Ok(Verdict { passed: checks.iter().all(|check| check.passed), checks, console_log })
    }

    /// The checks of both boots, which start over if the emulator may be to blame for a failure.
    async fn boot_with(
        &self,
        qemu: Qemu,
        image: &Image,
        disk: &Path,
        log: fs_err::File,
        progress: &dyn Progress,
    ) -> Result<Vec<Check>> {
        let safer = qemu.without_races();
        let mut guest = Guest::new(qemu, image, disk, log.try_clone()?).await?;
        let checks = self.boot_twice(&mut guest, progress).await?;
        let is_suspect = guest.met_breakpoint && checks.iter().any(|check| !check.passed);
        let Some(qemu) = safer.filter(|_| is_suspect) else { return Ok(checks) };
        progress.warn("the guest met a known fault of QEMU; starting over on one processor");
        self.boot_twice(&mut Guest::new(qemu, image, disk, log).await?, progress).await
    }

    async fn boot_twice(&self, guest: &mut Guest, progress: &dyn Progress) -> Result<Vec<Check>> {
        let mut checks = Vec::new();
        for (stage, with_local_disk) in [("first boot", true), ("second boot", false)] {
            let _task = progress.task(&format!("Waiting for the {stage}"), None);
            let (came_up, reported) = guest.boot(stage, with_local_disk, self.time_limit).await?;
            let hung = !came_up.passed;
            checks.extend([came_up].into_iter().chain(reported));
            if hung {
                break;
            }
        }
        Ok(checks)
    }
}

async fn check_disk(image: &Image, disk: &Path) -> Result<Vec<Check>> {
    let (described, disk) = (image.disk.clone(), disk.to_owned());
    blocking(move || {
        let same = || {
            let digest = kbake_common::sparse::digest(fs_err::File::open(&disk)?.file())?;
            ensure!(digest == described.digest, "the disk has changed since it was baked");
            Ok(digest.to_string()[..19].to_owned())
        };
        let mut checks = vec![Check::new("disk", "it is the one in image.json", same())];
        checks.extend(identity::checks(&disk, described.root.start));
        Ok(checks)
    })
    .await
}
