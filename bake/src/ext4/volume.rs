//! The file system as a whole: its free blocks, its tables of inodes, and the counts of both.

use std::collections::VecDeque;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};

use super::block::{BLOCK, Checksums, Fields, crc16, crc32c};
use super::extents;
use super::inode::{BODY, FIRST, INODE, ROOT};

/// The superblock's position, the offsets of its fields, and its feature flags.
mod superblock {
    pub(super) const START: u64 = 1024;
    pub(super) const LENGTH: usize = 1024;
    pub(super) const INODES: usize = 0x00;
    pub(super) const FREE_BLOCKS: usize = 0x0c;
    pub(super) const FREE_INODES: usize = 0x10;
    pub(super) const INODES_PER_GROUP: usize = 0x28;
    pub(super) const READ_ONLY_FEATURES: usize = 0x64;
    pub(super) const UUID: usize = 0x68;
    pub(super) const DESCRIPTOR_LENGTH: usize = 0xfe;
    pub(super) const CHECKSUM: usize = 0x3fc;

    pub(super) const UNINIT_BG: u32 = 0x10;
    pub(super) const DIR_NLINK: u32 = 0x20;
    pub(super) const METADATA_CSUM: u32 = 0x400;
}

/// The offsets of the fields in a block group's descriptor. The high halves of its numbers are left
/// out, as only disks above 2 TiB need them.
mod group {
    pub(super) const SHORTEST: usize = 32;
    pub(super) const INODE_TABLE: usize = 0x08;
    pub(super) const FOLDERS: usize = 0x10;
    pub(super) const FLAGS: usize = 0x12;
    pub(super) const UNUSED_INODES: usize = 0x1c;
    pub(super) const CHECKSUM: usize = 0x1e;

    /// The offsets of the descriptor's fields for one bitmap: that of the blocks or that of the
    /// inodes.
    pub(super) struct Bitmap {
        pub(super) block: usize,
        pub(super) free: usize,
        /// The offsets of the checksum's low half, and of its high half, which only 64-byte
        /// descriptors have.
        pub(super) checksum: [usize; 2],
        /// The descriptor's flag for a bitmap that has never been written (`BLOCK_UNINIT`,
        /// `INODE_UNINIT`).
        pub(super) unwritten: u16,
    }

    pub(super) const BLOCKS: Bitmap =
        Bitmap { block: 0x00, free: 0x0c, checksum: [0x18, 0x38], unwritten: 2 };
    pub(super) const INODES: Bitmap =
        Bitmap { block: 0x04, free: 0x0e, checksum: [0x1a, 0x3a], unwritten: 1 };
}

/// The number of blocks in a group: one for each bit of a one-block bitmap.
const GROUP: u32 = 8 * BLOCK as u32;

/// The runs of free blocks in what `dumpe2fs` has printed.
pub(crate) fn free_blocks(listing: &str) -> Result<Vec<Range<u32>>> {
    // Match the indented line of each group, and not the superblock's unindented total.
    let lists = listing.lines().filter_map(|line| line.strip_prefix("  Free blocks:"));
    let runs = lists.flat_map(|list| list.split(',')).map(str::trim).filter(|run| !run.is_empty());
    let parse = |run: &str| {
        let (first, last) = run.split_once('-').unwrap_or((run, run));
        let range = || Some(first.parse().ok()?..last.parse::<u32>().ok()? + 1);
        range().with_context(|| format!("dumpe2fs printed {run:?}"))
    };
    runs.map(parse).collect()
}

pub(super) struct Volume<'a> {
    disk: &'a File,
    offset: u64,
    superblock: Vec<u8>,
    descriptors: Vec<Vec<u8>>,
    /// The runs of free blocks, in order. No run crosses from one group into the next.
    free: VecDeque<Range<u32>>,
}

impl<'a> Volume<'a> {
    /// Opens the empty file system at `offset`. It frees the blocks of mke2fs's root and
    /// `lost+found` folders, since the tree replaces both.
    pub(super) fn open(disk: &'a File, offset: u64, free: &[Range<u32>]) -> Result<Self> {
        let free = free.iter().cloned().collect();
        let mut volume = Self { disk, offset, superblock: vec![], descriptors: vec![], free };
        volume.superblock = volume.read(superblock::START, superblock::LENGTH)?;
        let groups = volume.inodes() / volume.inodes_per_group();
        let length = usize::from(volume.superblock.u16_at(superblock::DESCRIPTOR_LENGTH));
        let length = length.max(group::SHORTEST);
        let table = volume.read(BLOCK, groups as usize * length)?;
        volume.descriptors = table.chunks(length).map(<[u8]>::to_vec).collect();

        for folder in [ROOT, FIRST] {
            let extent = extents::first_of(&volume.read(volume.place_of(folder), INODE)?[BODY]);
            volume.free.push_back(extent.start..extent.start + extent.length);
        }
        volume.free.make_contiguous().sort_by_key(|run| run.start);
        Ok(volume)
    }

    pub(super) fn checksums(&self) -> Option<Checksums> {
        self.has(superblock::METADATA_CSUM).then(|| Checksums { uuid: self.uuid() })
    }

    pub(super) fn has_dir_nlink(&self) -> bool {
        self.has(superblock::DIR_NLINK)
    }

    pub(super) fn inodes(&self) -> u32 {
        self.superblock.u32_at(superblock::INODES)
    }

    /// Takes up to `most` blocks from the lowest free run. Returns `None` if no block is free.
    pub(super) fn allocate(&mut self, most: u32) -> Option<Range<u32>> {
        let run = self.free.pop_front()?;
        let end = run.end.min(run.start.saturating_add(most));
        if end < run.end {
            self.free.push_front(end..run.end);
        }
        Some(run.start..end)
    }

    /// The offset of a block in the disk file.
    pub(super) fn position(&self, block: u32) -> u64 {
        self.offset + u64::from(block) * BLOCK
    }

    pub(super) fn write_block(&self, block: u32, bytes: &[u8]) -> Result<()> {
        Ok(self.disk.write_all_at(bytes, self.position(block))?)
    }

    pub(super) fn write_inode(&self, number: u32, bytes: &[u8]) -> Result<()> {
        Ok(self.disk.write_all_at(bytes, self.offset + self.place_of(number))?)
    }

    /// Writes the bitmaps, counts and checksums. The inodes up to `last` are in use, and `folders`
    /// are the numbers of those that are folders.
    ///
    /// Like the kernel, it leaves the backups of the superblock and the descriptors alone.
    pub(super) fn finish(mut self, last: u32, folders: &[u32]) -> Result<()> {
        self.record_blocks()?;
        self.record_inodes(last, folders)?;
        for index in 0..self.descriptors.len() {
            let checksum = self.descriptor_checksum(index);
            self.descriptors[index].set_u16(group::CHECKSUM, checksum);
        }
        self.write_block(1, &self.descriptors.concat())?;

        if self.checksums().is_some() {
            let checksum = crc32c(&[&self.superblock[..superblock::CHECKSUM]]);
            self.superblock.set_u32(superblock::CHECKSUM, checksum);
        }
        Ok(self.disk.write_all_at(&self.superblock, self.offset + superblock::START)?)
    }

    fn record_blocks(&mut self) -> Result<()> {
        let free = Vec::from(std::mem::take(&mut self.free));
        let count = free.iter().map(|run| run.end - run.start).sum();
        self.superblock.set_u32(superblock::FREE_BLOCKS, count);
        // Blocks are handed out from the start, so the later groups are as mke2fs left them.
        let last = free.first().map_or(self.descriptors.len() as u32 - 1, |run| run.start / GROUP);
        for index in 0..=last {
            let own = free.iter().take_while(|run| run.start / GROUP == index);
            let bits = own.flat_map(|run| run.clone().map(|block| block % GROUP));
            self.write_bitmap(index, &group::BLOCKS, GROUP, bits)?;
        }
        Ok(())
    }

    fn record_inodes(&mut self, last: u32, folders: &[u32]) -> Result<()> {
        let (free, per_group) = (self.inodes() - last, self.inodes_per_group());
        self.superblock.set_u32(superblock::FREE_INODES, free);
        for index in 0..last.div_ceil(per_group) {
            let used = per_group.min(last - index * per_group);
            self.write_bitmap(index, &group::INODES, per_group, used..per_group)?;
            let own = folders.iter().filter(|&number| (number - 1) / per_group == index).count();
            let counts_unused = self.has(superblock::UNINIT_BG | superblock::METADATA_CSUM);
            let unused = if counts_unused { per_group - used } else { 0 };
            let descriptor = &mut self.descriptors[index as usize];
            descriptor.set_u16(group::FOLDERS, own as u16);
            descriptor.set_u16(group::UNUSED_INODES, unused as u16);
        }
        Ok(())
    }

    /// Writes a bitmap of `length` bits for the group `index`. Only the `free` bits are clear.
    fn write_bitmap(
        &mut self,
        index: u32,
        fields: &group::Bitmap,
        length: u32,
        free: impl Iterator<Item = u32>,
    ) -> Result<()> {
        let (mut bitmap, mut count) = (vec![0xff; BLOCK as usize], 0);
        for bit in free {
            bitmap[bit as usize / 8] &= !(1 << (bit % 8));
            count += 1;
        }
        let checksum = self.checksums().map_or(0, |it| it.of(&[&bitmap[..length as usize / 8]]));
        let descriptor = &mut self.descriptors[index as usize];
        let (block, flags) = (descriptor.u32_at(fields.block), descriptor.u16_at(group::FLAGS));
        descriptor.set_u16(group::FLAGS, flags & !fields.unwritten);
        descriptor.set_u16(fields.free, count);
        descriptor.set_u16(fields.checksum[0], checksum as u16);
        if descriptor.len() > group::SHORTEST {
            descriptor.set_u16(fields.checksum[1], (checksum >> 16) as u16);
        }
        self.write_block(block, &bitmap)
    }

    fn descriptor_checksum(&self, index: usize) -> u16 {
        let (descriptor, number) = (&self.descriptors[index], (index as u32).to_le_bytes());
        let (before, after) = (&descriptor[..group::CHECKSUM], &descriptor[group::CHECKSUM + 2..]);
        match self.checksums() {
            Some(checksums) => checksums.of(&[&number, before, &[0; 2], after]) as u16,
            None if self.has(superblock::UNINIT_BG) => {
                crc16(&[&self.uuid(), &number, before, after])
            }
            None => 0,
        }
    }

    /// The offset of an inode from the start of the file system.
    fn place_of(&self, number: u32) -> u64 {
        let (index, per_group) = (number - 1, self.inodes_per_group());
        let table = self.descriptors[(index / per_group) as usize].u32_at(group::INODE_TABLE);
        u64::from(table) * BLOCK + u64::from(index % per_group) * INODE as u64
    }

    fn inodes_per_group(&self) -> u32 {
        self.superblock.u32_at(superblock::INODES_PER_GROUP)
    }

    fn has(&self, any_of: u32) -> bool {
        self.superblock.u32_at(superblock::READ_ONLY_FEATURES) & any_of != 0
    }

    fn uuid(&self) -> [u8; 16] {
        std::array::from_fn(|index| self.superblock[superblock::UUID + index])
    }

    fn read(&self, start: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.disk.read_exact_at(&mut bytes, self.offset + start)?;
        Ok(bytes)
    }
}
