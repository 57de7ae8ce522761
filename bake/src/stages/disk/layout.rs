//! Where the partitions lie, and the ids that they get.

use std::ops::Range;

use anyhow::Result;
use gptman::{GPT, GPTPartitionEntry};
use kbake_common::digest::Digest;
use kbake_common::reject;
use kbake_common::size::{GIB, MIB, Size};
use uuid::{Builder, Uuid, uuid};

use crate::formats::raw::SECTOR;
use crate::setting_names::SIZE;

/// The root comes last, so that it can grow.
pub(super) const ROOT_PARTITION: u32 = 3;
/// Room for a signed shim and GRUB. All of it is uploaded, so it is no larger.
const EFI_SIZE: u64 = 30 * MIB;
/// Past this a BIOS cannot boot the disk.
const LARGEST: u64 = 2048 * GIB;

const BIOS_BOOT: Uuid = uuid!("21686148-6449-6E6F-744E-656564454649");
const EFI_SYSTEM: Uuid = uuid!("C12A7328-F81F-11D2-BA4B-00A0C93EC93B");
const LINUX_DATA: Uuid = uuid!("0FC63DAF-8483-4772-8E79-3D69D8477DE4");

/// Byte ranges, each aligned to a mebibyte.
#[derive(Debug, Clone)]
pub(crate) struct Layout {
    pub(crate) size: u64,
    pub(super) bios: Range<u64>,
    pub(super) efi: Range<u64>,
    pub(crate) root: Range<u64>,
}

/// A disk's ids. They derive from its inputs, so two images differ in them only if they differ.
pub(crate) struct Ids {
    seed: Digest,
    pub(super) root: Uuid,
    pub(super) hash_seed: Uuid,
    pub(super) efi_serial: u32,
}

impl Ids {
    pub(crate) fn derive(seed: Digest) -> Self {
        let [root, hash_seed, efi] = ["root", "hash seed", "efi"].map(|name| derive(seed, name));
        Self { seed, root, hash_seed, efi_serial: efi.as_fields().0 }
    }
}

fn derive(seed: Digest, name: &str) -> Uuid {
    let digest = Digest::of(format!("{seed} {name}"));
    Builder::from_random_bytes(std::array::from_fn(|index| digest.as_bytes()[index])).into_uuid()
}

impl Layout {
    pub(crate) fn new(Size(size): Size) -> Result<Self> {
        if !(256 * MIB..=LARGEST).contains(&size) {
            reject!(
                "a disk of {} is too {}", Size(size), if size < LARGEST { "small" } else { "large" };
                "give a {SIZE} from 2GiB to 2TiB; the root grows to fill a larger volume"
            );
        }
        let (size, efi) = (size.next_multiple_of(MIB), 2 * MIB..2 * MIB + EFI_SIZE);
        // The last mebibyte holds the backup partition table.
        Ok(Self { size, bios: MIB..2 * MIB, root: efi.end..size - MIB, efi })
    }

    /// Fails if `content` bytes of files do not fit beside what ext4 takes and a first boot writes.
    pub(crate) fn check_room(&self, content: u64) -> Result<()> {
        let needed = self.root.start + content + content / 16 + 128 * MIB;
        if needed > self.size {
            reject!(
                "a disk of {} is too small for the image's {} of files", Size(self.size), Size(content);
                "give {SIZE} {}GiB or more", needed.div_ceil(GIB)
            );
        }
        Ok(())
    }

    pub(super) fn write_table(&self, disk: &mut fs_err::File, ids: &Ids) -> Result<()> {
        let mut table = GPT::new_from(disk, SECTOR, derive(ids.seed, "disk").to_bytes_le())?;
        let partitions = [
            (1, "BIOS boot", BIOS_BOOT, &self.bios),
            (2, "EFI system", EFI_SYSTEM, &self.efi),
            (ROOT_PARTITION, "Linux root", LINUX_DATA, &self.root),
        ];
        for (number, name, kind, range) in partitions {
            table[number] = GPTPartitionEntry {
                partition_type_guid: kind.to_bytes_le(),
                unique_partition_guid: derive(ids.seed, name).to_bytes_le(),
                starting_lba: range.start / SECTOR,
                ending_lba: range.end / SECTOR - 1,
                attribute_bits: 0,
                partition_name: name.into(),
            };
        }
        table.write_into(disk)?;
        Ok(GPT::write_protective_mbr_into(disk, SECTOR)?)
    }
}
