//! What all of ext4's structures share: little-endian fields, and their checksums.

use crc::{CRC_16_MODBUS, CRC_32_ISCSI, Crc, Table};

/// The size of a block, in bytes.
pub(crate) const BLOCK: u64 = 4096;

static CRC32C: Crc<u32, Table<16>> = Crc::<u32, Table<16>>::new(&CRC_32_ISCSI);
static CRC16: Crc<u16> = Crc::<u16>::new(&CRC_16_MODBUS);

pub(super) fn empty_block() -> Vec<u8> {
    vec![0; BLOCK as usize]
}

/// Reads and writes little-endian fields at byte offsets.
pub(super) trait Fields {
    fn u16_at(&self, offset: usize) -> u16;
    fn u32_at(&self, offset: usize) -> u32;
    fn set_u16(&mut self, offset: usize, value: u16);
    fn set_u32(&mut self, offset: usize, value: u32);
    fn set_bytes(&mut self, offset: usize, value: &[u8]);
}

impl Fields for [u8] {
    fn u16_at(&self, offset: usize) -> u16 {
        u16::from_le_bytes([self[offset], self[offset + 1]])
    }

    fn u32_at(&self, offset: usize) -> u32 {
        u32::from(self.u16_at(offset)) | u32::from(self.u16_at(offset + 2)) << 16
    }

    fn set_u16(&mut self, offset: usize, value: u16) {
        self.set_bytes(offset, &value.to_le_bytes());
    }

    fn set_u32(&mut self, offset: usize, value: u32) {
        self.set_bytes(offset, &value.to_le_bytes());
    }

    fn set_bytes(&mut self, offset: usize, value: &[u8]) {
        self[offset..][..value.len()].copy_from_slice(value);
    }
}

/// The checksums of a file system with the feature `metadata_csum`.
#[derive(Clone, Copy)]
pub(super) struct Checksums {
    pub(super) uuid: [u8; 16],
}

impl Checksums {
    /// The checksum of `parts`, seeded with the file system's UUID.
    pub(super) fn of(self, parts: &[&[u8]]) -> u32 {
        crc32c(&[&[&self.uuid[..]], parts].concat())
    }

    /// The checksum of `bytes`, which are the inode numbered `inode` or a block that belongs to it.
    pub(super) fn of_owned(self, inode: u32, bytes: &[u8]) -> u32 {
        let generation = [0; 4];
        self.of(&[&inode.to_le_bytes(), &generation, bytes])
    }
}

/// ext4's CRC32C, which omits the standard's final inversion of the bits.
pub(super) fn crc32c(parts: &[&[u8]]) -> u32 {
    let mut digest = CRC32C.digest();
    parts.iter().for_each(|part| digest.update(part));
    !digest.finalize()
}

/// The checksum of group descriptors on a file system that has `uninit_bg` but not `metadata_csum`.
pub(super) fn crc16(parts: &[&[u8]]) -> u16 {
    CRC16.checksum(&parts.concat())
}
