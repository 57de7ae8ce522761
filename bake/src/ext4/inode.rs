//! Lays out an ext4 inode as bytes.

use std::ops::Range;

use super::block::{BLOCK, Checksums, Fields};
use super::file::File;

/// The size of an inode, in bytes.
pub(crate) const INODE: usize = 256;
pub(super) const ROOT: u32 = 2;
/// The first inode number that is not reserved. mke2fs gives it to `lost+found`.
pub(super) const FIRST: u32 = 11;
/// The part of an inode that holds the root of its extent tree, or a short symlink's target.
pub(super) const BODY: Range<usize> = 0x28..0x64;

const MODE: usize = 0x00;
const SECTORS: usize = 0x1c;
const LINKS: usize = 0x1a;
const FLAGS: usize = 0x20;
const XATTR_BLOCK: usize = 0x68;
const EXTRA_SIZE: usize = 0x80;
/// Each of these fields is split: its low half is at the first offset, and its high half at the
/// second.
const SIZE: [usize; 2] = [0x04, 0x6c];
const UID: [usize; 2] = [0x02, 0x78];
const GID: [usize; 2] = [0x18, 0x7a];
const CHECKSUM: [usize; 2] = [0x7c, 0x82];
/// The offsets of the access, change, modification and creation times. Each has a field for the
/// seconds, and one with the extra bits for dates after 2038.
const TIMES: [[usize; 2]; 4] = [[0x08, 0x8c], [0x0c, 0x84], [0x10, 0x88], [0x90, 0x94]];

const HAS_EXTENTS: u32 = 0x8_0000;
/// `i_extra_isize`: how many bytes are in use beyond the 128 of an ext2 inode.
const EXTRA: u16 = 32;

pub(super) struct Inode([u8; INODE]);

impl Inode {
    pub(super) fn new(file: &File, links: u16) -> Self {
        let (mut inode, time) = (Self([0; INODE]), file.time);
        inode.0.set_u16(MODE, file.mode as u16);
        inode.0.set_u16(LINKS, links);
        inode.0.set_u16(EXTRA_SIZE, EXTRA);
        inode.set_halves(UID, file.uid);
        inode.set_halves(GID, file.gid);
        // The 32-bit seconds are signed, so `epoch` counts how often 2^32 must be added to them.
        let epoch = (time - i64::from(time as i32)) >> 32;
        for [seconds, extra] in TIMES {
            inode.0.set_u32(seconds, time as u32);
            inode.0.set_u32(extra, epoch as u32 & 3);
        }
        inode
    }

    pub(super) fn set_size(&mut self, size: u64) {
        self.0.set_u32(SIZE[0], size as u32);
        self.0.set_u32(SIZE[1], (size >> 32) as u32);
    }

    pub(super) fn set_extents(&mut self, root: &[u8]) {
        self.0.set_u32(FLAGS, HAS_EXTENTS);
        self.set_body(root);
    }

    pub(super) fn set_body(&mut self, bytes: &[u8]) {
        self.0[BODY].set_bytes(0, bytes);
    }

    /// Small device numbers are in the body's first word, and all others in its second.
    pub(super) fn set_device(&mut self, major: u32, minor: u32) {
        let number = (minor & 0xff) | (major << 8) | ((minor & !0xff) << 12);
        let is_small = major < 256 && minor < 256;
        self.0[BODY].set_u32(if is_small { 0 } else { 4 }, number);
    }

    pub(super) fn set_xattr_block(&mut self, block: u32) {
        self.0.set_u32(XATTR_BLOCK, block);
    }

    /// Returns the inode's bytes with their checksum. `blocks` is the number of blocks that the
    /// file uses, including those of its extent tree and attributes.
    pub(super) fn finish(
        mut self,
        number: u32,
        blocks: u32,
        checksums: Option<Checksums>,
    ) -> [u8; INODE] {
        self.0.set_u32(SECTORS, blocks * (BLOCK / 512) as u32);
        self.set_halves(CHECKSUM, checksums.map_or(0, |it| it.of_owned(number, &self.0)));
        self.0
    }

    fn set_halves(&mut self, [low, high]: [usize; 2], value: u32) {
        self.0.set_u16(low, value as u16);
        self.0.set_u16(high, (value >> 16) as u16);
    }
}
