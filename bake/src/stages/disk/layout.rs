//! Where the partitions lie, and the ids that they get.

use std::ops::Range;

use anyhow::Result;
use gptman::{GPT, GPTPartitionEntry};
use kbake_common::digest::Digest;
use kbake_common::reject;
use kbake_common::size::{GIB, MIB, Size};
use uuid::{Builder, Uuid, uuid};

use crate::ext4::Usage;
use crate::formats::raw::SECTOR;
use crate::lock::DiskSize;
use crate::setting_names::SIZE;

/// The root comes last, so that it can grow.
pub(super) const ROOT_PARTITION: u32 = 3;
const BIOS: Range<u64> = MIB..2 * MIB;
/// The EFI partition just has room for a signed shim and GRUB, because all of it is uploaded.
const EFI: Range<u64> = 2 * MIB..32 * MIB;
/// The end of the disk holds a copy of the partition table.
const BACKUP_TABLE: u64 = MIB;
/// The journal's size, as mke2fs chooses it for 8 GiB. Smaller disks get it too, because the
/// journal stays the same when the root grows on the node.
pub(super) const JOURNAL: u64 = 64 * MIB;
/// mke2fs's default ratio. It also applies to the space that the root gains on the node.
pub(super) const BYTES_PER_INODE: u64 = 16 << 10;
/// Room for what a node writes until its root has grown.
const FIRST_BOOT: u64 = 64 * MIB;
const FIRST_BOOT_INODES: u64 = 4096;
/// The largest disk that a BIOS can boot.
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

/// A disk's UUIDs and serial number. They are derived from its lock, so that bakes are
/// reproducible.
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

/// Fails if `size` is out of range, and rounds it up to whole mebibytes.
pub(crate) fn check_size(size: DiskSize) -> Result<DiskSize> {
    let DiskSize::Bytes(size) = size else { return Ok(size) };
    if !(256 * MIB..=LARGEST).contains(&size) {
        reject!(
            "a disk of {} is too {}", Size(size), if size < LARGEST { "small" } else { "large" };
            "give a {SIZE} from 2GiB to 2TiB, or `fit`; the root grows to fill a larger volume"
        );
    }
    Ok(DiskSize::Bytes(size.next_multiple_of(MIB)))
}

/// The size of the smallest disk that holds files with this usage and can still boot.
fn smallest(Usage { bytes, inodes }: Usage) -> u64 {
    // Inode tables, root's reserved blocks and the room for resizing take about 1/32 of the root.
    let for_blocks = bytes.saturating_add(JOURNAL + FIRST_BOOT) / 31 * 32;
    let for_inodes = (inodes + FIRST_BOOT_INODES) * BYTES_PER_INODE;
    (EFI.end + for_blocks.max(for_inodes) + BACKUP_TABLE).next_multiple_of(MIB)
}

impl Layout {
    /// Fails if a disk of `size` has no room for the tree.
    pub(crate) fn new(size: DiskSize, tree: Usage) -> Result<Self> {
        let needed = smallest(tree);
        let size = if let DiskSize::Bytes(size) = size { size } else { needed.min(LARGEST) };
        if needed > size {
            reject!(
                "a disk of {} is too small for the image's {} of files", Size(size), Size(tree.bytes);
                "give {SIZE} {}GiB or more, or `fit`", needed.div_ceil(GIB)
            );
        }
        Ok(Self { size, bios: BIOS, efi: EFI, root: EFI.end..size - BACKUP_TABLE })
    }

    pub(super) fn write_table(&self, disk: &mut fs_err::File, ids: &Ids) -> Result<()> {
        let mut table = GPT::new_from(disk, SECTOR, derive(ids.seed, "disk").to_bytes_le())?;
        let partitions = [
            (1, "BIOS boot", BIOS_BOOT, &self.bios),
            (2, "EFI system", EFI_SYSTEM, &self.efi),
            // `trivy vm` skips a root partition with most other names.
            (ROOT_PARTITION, "Linux", LINUX_DATA, &self.root),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_that_fits_has_room_for_the_bytes_and_for_the_inodes() {
        let size =
            |bytes, inodes| Layout::new(DiskSize::Fit, Usage { bytes, inodes }).unwrap().size;
        assert_eq!(size(GIB, 20_000), 1223 * MIB);
        assert_eq!(size(GIB, 200_000), 3222 * MIB);

        let tree = Usage { bytes: GIB, inodes: 20_000 };
        assert!(Layout::new(DiskSize::Bytes(1223 * MIB), tree).is_ok());
        assert!(Layout::new(DiskSize::Bytes(1222 * MIB), tree).is_err());
    }
}
