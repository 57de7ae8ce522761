//! Verifies an image: checks its disk, and then boots it twice or forms a cluster of it.

mod boot_time;
mod boots;
mod check;
mod cluster;
mod identity;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use kbake_common::architecture::Architecture;
use kbake_common::image::{Firmware, Hardware, Image};
use kbake_common::progress::Progress;
use kbake_common::reject;
use kbake_common::task::blocking;
use serde::Serialize;
use smart_default::SmartDefault;

pub use self::boot_time::{BootTime, Timed};
use self::boots::Boots;
pub use self::check::Check;
use self::check::{all_passed, retry_after_qemu_race};
use self::cluster::Prepared;
pub use self::cluster::{Addon, Cluster, MissingImages};
pub use self::identity::check_without_booting;
use crate::cache::Cache;
use crate::formats::RawDisk;
use crate::host::Environment;
use crate::image::Plan;
use crate::vm::Qemu;

/// The settings of `kbake verify`.
#[derive(Debug, Clone, SmartDefault)]
pub struct Verification {
    /// The firmware of every boot. With none, the first boot is by BIOS and the second by UEFI,
    /// where the image and the host have both. arm64 and Secure Boot always use UEFI.
    pub firmware: Option<Firmware>,
    /// Enforces Secure Boot, as is always done for an image that was baked for it.
    pub secure_boot: bool,
    /// How long each boot may take, and each check of a cluster.
    // Emulated, a boot takes two minutes, or seven on a busy machine.
    #[default(Duration::from_mins(15))]
    pub time_limit: Duration,
    /// A cluster to form, in place of the two boots of one node.
    pub cluster: Option<Cluster>,
}

/// The result of verifying an image.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Verdict {
    /// Whether every check passed.
    pub passed: bool,
    /// The checks, in the order in which they ran.
    pub checks: Vec<Check>,
    /// Where the first boot's time went, if a single node was booted and came up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boot_time: Option<BootTime>,
    /// The file with the guest's console output, if a single node was booted.
    pub console_log: Option<PathBuf>,
    /// The folder with the consoles of a cluster's nodes and, after a failure, their logs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_logs: Option<PathBuf>,
}

impl Verification {
    /// Fails if the image of `plan` does not boot with this firmware, or cannot form the cluster.
    pub fn check_image(&self, plan: &Plan) -> Result<()> {
        let recipe = plan.recipe();
        self.first_firmware(&recipe.name, recipe.architecture, &recipe.hardware)?;
        self.check_cluster(&plan.kubernetes(), &recipe.runtime.engine.to_string())
    }

    /// Fails if this host lacks the QEMU, firmware or memory to boot the image of `plan`.
    pub fn check_machine(&self, plan: &Plan) -> Result<()> {
        let recipe = plan.recipe();
        let firmware = self.first_firmware(&recipe.name, recipe.architecture, &recipe.hardware)?;
        let secure_boot = self.secure_boot || recipe.features.secure_boot;
        Qemu::locate(recipe.architecture, firmware)?.with_secure_boot(secure_boot)?;
        self.cluster.iter().try_for_each(Cluster::check_machine)
    }

    /// The firmware of the first boot, and of a cluster's nodes. Fails if the image lacks it.
    fn first_firmware(
        &self,
        distro: &str,
        architecture: Architecture,
        hardware: &Hardware,
    ) -> Result<Firmware> {
        let needs_uefi = architecture != Architecture::Amd64 || self.secure_boot;
        let firmware = match self.firmware {
            _ if needs_uefi => Firmware::Uefi,
            Some(requested) => requested,
            None if hardware.boot_modes.contains(&Firmware::Bios) => Firmware::Bios,
            None => Firmware::Uefi,
        };
        if !hardware.boot_modes.contains(&firmware) {
            let [name, other] =
                if firmware == Firmware::Uefi { ["UEFI", "bios"] } else { ["BIOS", "uefi"] };
            reject!("{distro} does not boot by {name}"; "verify it with the firmware `{other}`");
        }
        Ok(firmware)
    }

    fn check_cluster(&self, kubernetes: &str, runtime: &str) -> Result<()> {
        self.cluster.iter().try_for_each(|cluster| cluster.check_image(kubernetes, runtime))
    }

    /// Verifies the image in `folder`, and leaves its disk unchanged.
    ///
    /// A failed check is part of the verdict. An error means that the checks could not be run.
    pub async fn run(&self, folder: &Path, progress: &dyn Progress) -> Result<Verdict> {
        let image = &Image::load(folder)?;
        let firmware = self.first_firmware(&image.distro, image.architecture, &image.hardware)?;
        self.check_cluster(&image.kubernetes.version, &image.runtime.name)?;
        let raw = RawDisk::open(folder, image, progress)?;
        let disk = &std::path::absolute(raw.path())?;

        let task = progress.task("Checking the disk", None);
        let mut verdict = Verdict { checks: check_disk(image, disk).await?, ..Verdict::default() };
        drop(task);
        // Booting takes minutes, so it is skipped once the disk has failed a check.
        if !all_passed(&verdict.checks) {
            return Ok(verdict);
        }

        let secure_boot = self.secure_boot || image.features.secure_boot;
        let qemu = Qemu::locate(image.architecture, firmware)?.with_secure_boot(secure_boot)?;
        let limit = self.time_limit;
        let attempt = if let Some(cluster) = &self.cluster {
            let cluster = Prepared::new(cluster, image, disk, progress).await?;
            verdict.cluster_logs = Some(cluster.logs.clone());
            retry_after_qemu_race(qemu, progress, |qemu| cluster.attempt(qemu, limit, progress))
                .await?
        } else {
            let cache = Cache::open(&Environment::read()?.cache_folder)?;
            let switch_to_uefi = self.can_switch_to_uefi(image, &qemu, progress);
            let log = cache.log(image.disk.digest)?;
            verdict.console_log = Some(log.path().to_owned());
            let boots = Boots { image, secure_boot, switch_to_uefi, disk, log: &log, limit };
            retry_after_qemu_race(qemu, progress, |qemu| boots.attempt(qemu, progress)).await?
        };
        verdict.checks.extend(attempt.checks);
        Ok(Verdict { passed: all_passed(&verdict.checks), boot_time: attempt.boot_time, ..verdict })
    }

    /// Whether the second boot can use UEFI after a first boot by BIOS, so that both are tested.
    fn can_switch_to_uefi(&self, image: &Image, qemu: &Qemu, progress: &dyn Progress) -> bool {
        let image_has_uefi = image.hardware.boot_modes.contains(&Firmware::Uefi);
        if self.firmware.is_some() || qemu.firmware() == Firmware::Uefi || !image_has_uefi {
            return false;
        }
        let host_has_uefi = qemu.clone().with_uefi().is_ok();
        if !host_has_uefi {
            progress
                .warn("booting by UEFI is not tested, because OVMF is not installed on this host");
        }
        host_has_uefi
    }
}

async fn check_disk(image: &Image, disk: &Path) -> Result<Vec<Check>> {
    let (image, disk) = (image.clone(), disk.to_owned());
    blocking(move || {
        let same = || {
            let digest = kbake_common::sparse::digest(fs_err::File::open(&disk)?.file())?;
            ensure!(digest == image.disk.digest, "the disk has changed since it was baked");
            Ok(digest.to_string()[..19].to_owned())
        };
        let mut checks = vec![Check::new("disk", "it is the one in image.json", same())];
        checks.extend(check_without_booting(&image, &disk));
        Ok(checks)
    })
    .await
}
