//! An inode's bytes.

use std::fs::Metadata;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use super::block::{BLOCK, Checksums, Fields};

/// The bytes of an inode.
pub(crate) const INODE: usize = 256;
pub(super) const ROOT: u32 = 2;
/// The first that is not reserved. mke2fs gives it to `lost+found`.
pub(super) const FIRST: u32 = 11;
/// Holds the top of the tree of extents, or a short link's target.
pub(super) const BODY: Range<usize> = 0x28..0x64;

const MODE: usize = 0x00;
const SECTORS: usize = 0x1c;
const LINKS: usize = 0x1a;
const FLAGS: usize = 0x20;
const XATTR_BLOCK: usize = 0x68;
const EXTRA_SIZE: usize = 0x80;
/// These have their low half at the first offset, and their high half at the second.
const SIZE: [usize; 2] = [0x04, 0x6c];
const UID: [usize; 2] = [0x02, 0x78];
const GID: [usize; 2] = [0x18, 0x7a];
const CHECKSUM: [usize; 2] = [0x7c, 0x82];
/// Of access, change, modification and creation: the seconds, and the bits that reach past 2038.
const TIMES: [[usize; 2]; 4] = [[0x08, 0x8c], [0x0c, 0x84], [0x10, 0x88], [0x90, 0x94]];

const HAS_EXTENTS: u32 = 0x8_0000;
/// The bytes in use beyond the 128 of an inode of ext2.
const EXTRA: u16 = 32;

pub(super) struct Inode([u8; INODE]);

impl Inode {
    pub(super) fn new(file: &Metadata, links: u16, time: i64) -> Self {
        let mut inode = Self([0; INODE]);
        inode.0.set_u16(MODE, file.mode() as u16);
        inode.0.set_u16(LINKS, links);
        inode.0.set_u16(EXTRA_SIZE, EXTRA);
        inode.set_halves(UID, file.uid());
        inode.set_halves(GID, file.gid());
        // The seconds have a sign, so the first epoch ends halfway through them.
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

    pub(super) fn set_xattr_block(&mut self, block: u32) {
        self.0.set_u32(XATTR_BLOCK, block);
    }

    /// `blocks` counts all that belong to it, and not only those of its content.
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
