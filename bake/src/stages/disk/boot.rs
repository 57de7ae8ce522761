//! GRUB for BIOS and UEFI, built by the image's own packages.

use anyhow::{Context, Result, ensure};
use fs_err::os::unix::fs::FileExt;
use kbake_common::architecture::Architecture;

use super::layout::{Ids, Layout, ROOT_PARTITION};
use crate::formats::raw::SECTOR;
use crate::recipe::Recipe;
use crate::sandbox::Root;

/// The first sector's code, which ends where the disk signature and the partitions begin.
const BOOT_CODE: usize = 440;
/// In boot.img: the sector that holds the start of core.img.
const CORE_SECTOR: usize = 0x5c;
/// In core.img's first sector: the sector where the rest of it starts.
const REST_SECTOR: usize = 0x1f4;

/// Where boot-loader.sh puts the EFI system partition's files.
pub(super) const EFI_FILES: &str = "/run/kbake/efi";

pub(crate) struct BootLoader {
    /// The `uname -r` of the kernel that GRUB starts.
    pub(crate) kernel: String,
    bios: Option<BiosLoader>,
}

struct BiosLoader {
    first_sector: Vec<u8>,
    core: Vec<u8>,
}

impl BootLoader {
    /// Adds GRUB's files and the fstab to `root`, and makes what goes outside the file system.
    pub(crate) async fn install(root: &Root, ids: &Ids, recipe: &Recipe) -> Result<Self> {
        let serial = format!("{:04X}-{:04X}", ids.efi_serial >> 16, ids.efi_serial & 0xffff);
        let (uuid, partition, architecture) =
            (ids.root.to_string(), ROOT_PARTITION.to_string(), recipe.architecture);
        let signed = if recipe.features.secure_boot { "signed" } else { "unsigned" };
        let arguments = [
            &*uuid,
            &serial,
            &partition,
            architecture.platform(),
            architecture.efi_loader(),
            signed,
        ];
        root.script("boot-loader.sh", &arguments).await.context("cannot set up the boot loader")?;
        let mut loader =
            Self { kernel: String::from_utf8(root.read("/run/kbake/kernel").await?)?, bios: None };
        if architecture == Architecture::Amd64 {
            let first_sector = root.read("/boot/grub/i386-pc/boot.img").await?;
            loader.bios =
                Some(BiosLoader { first_sector, core: root.read("/run/kbake/core.img").await? });
        }
        Ok(loader)
    }

    /// Writes GRUB's BIOS code to the disk. `grub-bios-setup` cannot be used, as it needs a block
    /// device.
    pub(super) fn write_for_bios(&self, disk: &fs_err::File, layout: &Layout) -> Result<()> {
        let Some(bios) = &self.bios else { return Ok(()) };
        let (mut first, mut core) = (bios.first_sector.clone(), bios.core.clone());
        let fits = (SECTOR..=layout.bios.end - layout.bios.start).contains(&(core.len() as u64));
        ensure!(first.len() as u64 == SECTOR && fits, "GRUB's images have an unexpected size");
        let start = layout.bios.start / SECTOR;
        first[CORE_SECTOR..][..8].copy_from_slice(&start.to_le_bytes());
        core[REST_SECTOR..][..8].copy_from_slice(&(start + 1).to_le_bytes());
        disk.write_all_at(&first[..BOOT_CODE], 0)?;
        Ok(disk.write_all_at(&core, layout.bios.start)?)
    }
}
