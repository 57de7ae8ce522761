//! The metadata at the start of a qcow2 file: the header, the L1 and L2 tables that map the disk's
//! clusters to the file's, and the reference count of each cluster of the file.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::fs::FileExt;

use anyhow::{Result, ensure};

use crate::formats::raw::SECTOR;

const MAGIC: &[u8] = b"QFI\xfb";
const HEADER_LENGTH: u32 = 104;
/// The sizes in bytes of a table's entry, and of a reference count.
const ENTRY: u64 = 8;
const COUNT: u64 = 2;
/// Marks a cluster that no snapshot shares, so that a guest's write need not copy it.
const COPIED: u64 = 1 << 63;
const COMPRESSED: u64 = 1 << 62;

/// Where in the file a cluster of the disk is.
pub(super) struct Location {
    pub(super) start: u64,
    pub(super) length: u64,
    pub(super) is_compressed: bool,
}

impl Location {
    /// The bit at which a compressed cluster's entry is split. The bits below it hold the offset,
    /// and those above it the number of sectors after the first.
    fn split(cluster: u64) -> u32 {
        62 - (cluster.ilog2() - 8)
    }

    fn entry(&self, cluster: u64) -> u64 {
        if !self.is_compressed {
            return COPIED | self.start;
        }
        let further = (self.start + self.length - 1) / SECTOR - self.start / SECTOR;
        COMPRESSED | further << Self::split(cluster) | self.start
    }

    fn of_entry(entry: u64, cluster: u64) -> Self {
        let fields = entry & !(COPIED | COMPRESSED);
        if entry & COMPRESSED == 0 {
            return Self { start: fields, length: cluster, is_compressed: false };
        }
        let split = Self::split(cluster);
        let (further, start) = (fields >> split, fields % (1 << split));
        Self { start, length: (further + 1) * SECTOR - start % SECTOR, is_compressed: true }
    }
}

/// The layout of the metadata. The fields from `count_table` on are the index of the cluster at
/// which that part of the file starts.
pub(super) struct Tables<'a> {
    size: u64,
    cluster: u64,
    /// Where the disk's stored clusters start, grouped by the second-level table that maps them.
    groups: Vec<&'a [u64]>,
    first_level_entries: u64,
    count_table: u64,
    count_blocks: u64,
    second_level: u64,
    data: u64,
}

impl<'a> Tables<'a> {
    /// The cluster of the first-level table, which follows the header.
    const FIRST_LEVEL: u64 = 1;

    /// Lays out the tables for a disk whose clusters at the offsets `stored` hold data. It reserves
    /// enough reference counts for the case that none of them compresses.
    pub(super) fn plan(size: u64, cluster: u64, stored: &'a [u64]) -> Self {
        let per_table = cluster / ENTRY;
        let span = cluster * per_table;
        let groups: Vec<_> = stored.chunk_by(|a, b| a / span == b / span).collect();
        let first_level_entries = size.div_ceil(span);
        let count_table = Self::FIRST_LEVEL + first_level_entries.div_ceil(per_table);
        // The blocks of reference counts take clusters that must be counted too, so repeat until
        // they suffice.
        let mut blocks: u64 = 1;
        loop {
            let count_blocks = count_table + blocks.div_ceil(per_table);
            let second_level = count_blocks + blocks;
            let data = second_level + groups.len() as u64;
            let needed = (data + stored.len() as u64).div_ceil(cluster / COUNT);
            if needed == blocks {
                return Self {
                    size,
                    cluster,
                    groups,
                    first_level_entries,
                    count_table,
                    count_blocks,
                    second_level,
                    data,
                };
            }
            blocks = needed;
        }
    }

    /// The offset at which the metadata ends and the data starts.
    pub(super) fn end(&self) -> u64 {
        self.data * self.cluster
    }

    /// Writes the metadata. `places` has the location of each stored cluster, in the disk's order.
    pub(super) fn write(&self, mut file: &File, places: &[Location]) -> io::Result<()> {
        let (cluster, per_table) = (self.cluster, self.cluster / ENTRY);
        file.rewind()?;
        let mut part = |mut bytes: Vec<u8>| {
            bytes.resize(bytes.len().next_multiple_of(cluster as usize), 0);
            file.write_all(&bytes)
        };

        part(self.header())?;
        let slots = self.groups.iter().map(|group| group[0] / cluster / per_table);
        let second_level = (self.second_level..).map(|table| COPIED | (table * cluster));
        part(table(self.first_level_entries, slots.zip(second_level)))?;
        let blocks = (self.count_blocks..self.second_level).map(|block| block * cluster);
        part(blocks.flat_map(u64::to_be_bytes).collect())?;
        part(self.counts(places).into_iter().flat_map(u16::to_be_bytes).collect())?;
        let mut entries = places.iter().map(|place| place.entry(cluster));
        for group in &self.groups {
            let slots = group.iter().map(|start| start / cluster % per_table);
            part(table(per_table, slots.zip(&mut entries)))?;
        }
        Ok(())
    }

    /// The reference count of each cluster of the file. Several compressed clusters can share one.
    fn counts(&self, places: &[Location]) -> Vec<u16> {
        let blocks = self.second_level - self.count_blocks;
        let mut counts = vec![0; (blocks * self.cluster / COUNT) as usize];
        counts[..self.data as usize].fill(1);
        for Location { start, length, .. } in places {
            for index in start / self.cluster..(start + length).div_ceil(self.cluster) {
                counts[index as usize] += 1;
            }
        }
        counts
    }

    fn header(&self) -> Vec<u8> {
        let fields: [&[u8]; 14] = [
            MAGIC,
            &3u32.to_be_bytes(),
            &[0; 12], // No backing file.
            &self.cluster.ilog2().to_be_bytes(),
            &self.size.next_multiple_of(SECTOR).to_be_bytes(),
            &[0; 4], // No encryption.
            &(self.first_level_entries as u32).to_be_bytes(),
            &(Self::FIRST_LEVEL * self.cluster).to_be_bytes(),
            &(self.count_table * self.cluster).to_be_bytes(),
            &((self.count_blocks - self.count_table) as u32).to_be_bytes(),
            &[0; 12], // No snapshots.
            &[0; 24], // No optional features.
            &(COUNT * 8).ilog2().to_be_bytes(),
            &HEADER_LENGTH.to_be_bytes(),
        ];
        fields.concat()
    }
}

/// A table of `length` entries, which are zero but for the given slots.
fn table(length: u64, slots: impl Iterator<Item = (u64, u64)>) -> Vec<u8> {
    let mut entries = vec![[0; ENTRY as usize]; length as usize];
    for (slot, entry) in slots {
        entries[slot as usize] = entry.to_be_bytes();
    }
    entries.into_flattened()
}

/// What a reader needs of the header.
pub(super) struct Header {
    pub(super) size: u64,
    pub(super) cluster: u64,
    first_level: u64,
}

impl Header {
    pub(super) fn read(file: &File) -> Result<Self> {
        let words = read_entries(file, 0, 6)?;
        let cluster_bits = words[2] as u32;
        let is_sound =
            words[0].to_be_bytes().starts_with(MAGIC) && (9..=21).contains(&cluster_bits);
        ensure!(is_sound, "it has no qcow2 header");
        Ok(Self { size: words[3], cluster: 1 << cluster_bits, first_level: words[5] })
    }

    /// Calls `take` with the disk offset and the file location of each stored cluster in the first
    /// `size` bytes.
    pub(super) fn each_cluster(
        &self,
        file: &File,
        size: u64,
        mut take: impl FnMut(u64, Location) -> Result<()>,
    ) -> Result<()> {
        let (cluster, per_table) = (self.cluster, self.cluster / ENTRY);
        let in_use = |entries: Vec<u64>| (0u64..).zip(entries).filter(|&(_, entry)| entry != 0);
        let first_level = read_entries(file, self.first_level, size.div_ceil(cluster * per_table))?;
        for (table, entry) in in_use(first_level) {
            for (slot, entry) in in_use(read_entries(file, entry & !COPIED, per_table)?) {
                take((table * per_table + slot) * cluster, Location::of_entry(entry, cluster))?;
            }
        }
        Ok(())
    }
}

fn read_entries(file: &File, start: u64, count: u64) -> io::Result<Vec<u64>> {
    let mut entries = vec![[0; ENTRY as usize]; count as usize];
    file.read_exact_at(entries.as_flattened_mut(), start)?;
    Ok(entries.into_iter().map(u64::from_be_bytes).collect())
}
