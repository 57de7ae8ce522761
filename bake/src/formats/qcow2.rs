//! Writes a raw disk again as qcow2 version 3, as QEMU's docs/interop/qcow2 lays it out.
//!
//! The tables come before the data, so the file is written and hashed in one pass. Its bytes follow
//! from the disk's alone: where the raw file happens to have holes makes no difference.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use fs_err::File;
use fs_err::os::unix::fs::FileExt;
use kbake_common::digest::{Digest, Hashing};
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use super::raw::SECTOR;

/// QEMU's default. One table then maps 512 MiB.
const CLUSTER: u64 = 1 << 16;
/// Marks a cluster that no snapshot shares, so that a guest's write need not copy it.
const COPIED: u64 = 1 << 63;
/// The bytes of a table's entry, and of a reference count.
const ENTRY: u64 = 8;
const COUNT: u64 = 2;
const HEADER_LENGTH: u32 = 104;

/// Writes `raw` to the new file `qcow2`, and returns that file's digest.
pub(crate) fn write(raw: &Path, qcow2: &Path) -> Result<Digest> {
    convert(raw, qcow2, CLUSTER).context("cannot write the disk as qcow2")
}

fn convert(raw: &Path, qcow2: &Path, cluster: u64) -> Result<Digest> {
    let raw = Raw::open(raw, cluster)?;
    let stored = raw.clusters_with_data()?;
    let file = BufWriter::with_capacity(1 << 20, File::create(qcow2)?);
    let mut output = Hashing::new(file);
    Tables::plan(raw.size, cluster, &stored).write(&mut output)?;
    let mut buffer = vec![0; cluster as usize];
    for &index in &stored {
        raw.read(index, &mut buffer)?;
        output.write_all(&buffer)?;
    }
    output.flush()?;
    Ok(output.digest())
}

/// The raw disk, as numbered clusters.
struct Raw {
    file: File,
    size: u64,
    cluster: u64,
}

impl Raw {
    fn open(path: &Path, cluster: u64) -> Result<Self> {
        let file = File::open(path)?;
        Ok(Self { size: file.metadata()?.len(), file, cluster })
    }

    /// Fills `buffer` from the start of a cluster. Past the disk's end are zeros.
    fn read(&self, index: u64, buffer: &mut [u8]) -> io::Result<()> {
        let start = index * self.cluster;
        let there = (self.size - start).min(buffer.len() as u64);
        let (inside, past) = buffer.split_at_mut(there as usize);
        past.fill(0);
        self.file.read_exact_at(inside, start)
    }

    /// The clusters that are not all zeros, in order.
    fn clusters_with_data(&self) -> Result<Vec<u64>> {
        let zeros = vec![0; self.cluster as usize];
        let mut buffer = zeros.clone();
        let mut is_zero = |index, length: u64| {
            let length = length as usize;
            self.read(index, &mut buffer[..length]).map(|()| buffer[..length] == zeros[..length])
        };
        let (mut found, mut next) = (Vec::new(), 0);
        loop {
            let data = match seek(self.file.file(), SeekFrom::Data(next * self.cluster)) {
                Err(Errno::NXIO) => return Ok(found),
                data => data?,
            };
            next = seek(self.file.file(), SeekFrom::Hole(data))?.div_ceil(self.cluster);
            for index in data / self.cluster..next {
                // The first sector nearly always settles it, so the data is read only once in full.
                if !(is_zero(index, SECTOR)? && is_zero(index, self.cluster)?) {
                    found.push(index);
                }
            }
        }
    }
}

/// All that comes before the data. Each of the last fields is the cluster at which a part starts.
struct Tables<'a> {
    size: u64,
    cluster: u64,
    /// The disk's stored clusters, grouped by the second-level table that maps them.
    groups: Vec<&'a [u64]>,
    first_level_entries: u64,
    count_table: u64,
    count_blocks: u64,
    second_level: u64,
    data: u64,
    end: u64,
}

impl<'a> Tables<'a> {
    /// It follows the header.
    const FIRST_LEVEL: u64 = 1;

    fn plan(size: u64, cluster: u64, stored: &'a [u64]) -> Self {
        let per_table = cluster / ENTRY;
        let groups: Vec<_> = stored.chunk_by(|a, b| a / per_table == b / per_table).collect();
        let first_level_entries = size.div_ceil(cluster * per_table);
        let count_table = Self::FIRST_LEVEL + first_level_entries.div_ceil(per_table);
        // The blocks of counts must also count themselves, and the table that lists them.
        let mut blocks: u64 = 1;
        loop {
            let count_blocks = count_table + blocks.div_ceil(per_table);
            let second_level = count_blocks + blocks;
            let data = second_level + groups.len() as u64;
            let end = data + stored.len() as u64;
            let needed = end.div_ceil(cluster / COUNT);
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
                    end,
                };
            }
            blocks = needed;
        }
    }

    fn write(&self, output: &mut impl Write) -> io::Result<()> {
        let (cluster, per_table) = (self.cluster, self.cluster / ENTRY);
        let mut part = |mut bytes: Vec<u8>| {
            bytes.resize(bytes.len().next_multiple_of(cluster as usize), 0);
            output.write_all(&bytes)
        };
        let owned = |place: u64| (place * cluster) | COPIED;

        part(self.header())?;
        let slots = self.groups.iter().map(|group| group[0] / per_table);
        part(table(self.first_level_entries, slots.zip((self.second_level..).map(owned))))?;
        let blocks = (self.count_blocks..self.second_level).map(|place| place * cluster);
        part(blocks.flat_map(u64::to_be_bytes).collect())?;
        part(1u16.to_be_bytes().repeat(self.end as usize))?;
        let mut places = (self.data..).map(owned);
        for group in &self.groups {
            part(table(per_table, group.iter().map(|index| index % per_table).zip(&mut places)))?;
        }
        Ok(())
    }

    fn header(&self) -> Vec<u8> {
        let fields: [&[u8]; 14] = [
            b"QFI\xfb",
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

#[cfg(test)]
mod tests {
    use std::process::Command;

    use kbake_common::size::{GIB, MIB};
    use tempfile::TempDir;

    use super::*;

    /// A folder with `raw`, which has `pieces` at their offsets, and `qcow2`.
    struct Pair(TempDir, Digest);

    impl Pair {
        fn new(cluster: u64, size: u64, pieces: &[(u64, &[u8])]) -> Self {
            let folder = tempfile::tempdir().unwrap();
            let [raw, qcow2] = ["raw", "qcow2"].map(|name| folder.path().join(name));
            let file = File::create(&raw).unwrap();
            file.set_len(size).unwrap();
            for &(offset, bytes) in pieces {
                file.write_all_at(bytes, offset).unwrap();
            }
            let digest = if cluster == CLUSTER {
                write(&raw, &qcow2)
            } else {
                convert(&raw, &qcow2, cluster)
            };
            Self(folder, digest.unwrap())
        }

        fn qcow2(&self) -> std::path::PathBuf {
            self.0.path().join("qcow2")
        }

        /// Whether `qemu-img check` and `qemu-img compare` pass.
        fn verdicts(&self) -> [bool; 2] {
            ["check -f qcow2 qcow2", "compare -f raw -F qcow2 raw qcow2"].map(|call| {
                let mut command = Command::new("qemu-img");
                command.args(call.split(' ')).current_dir(&self.0);
                command.output().unwrap().status.success()
            })
        }

        #[track_caller]
        fn assert_sound(&self) {
            assert_eq!(self.verdicts(), [true, true]);
            assert_eq!(Digest::of_file(&self.qcow2()).unwrap().0, self.1);
        }
    }

    /// No two sectors alike, so that a misplaced one shows.
    fn numbered(length: u64) -> Vec<u8> {
        let sectors = (1..=length.div_ceil(SECTOR)).map(|it| it.to_le_bytes().repeat(64));
        sectors.collect::<Vec<_>>().concat()[..length as usize].to_vec()
    }

    #[test]
    fn qemu_accepts_disks_that_end_at_and_beside_every_boundary() {
        Pair::new(CLUSTER, 0, &[]).assert_sound();
        Pair::new(CLUSTER, GIB, &[]).assert_sound();
        for boundary in [SECTOR, CLUSTER, 512 * MIB] {
            for size in [boundary - 1, boundary, boundary + 1] {
                Pair::new(CLUSTER, size, &[(0, b"first"), (size - 4, b"last")]).assert_sound();
            }
        }
    }

    /// With the smallest clusters, a table maps 32 KiB, a block counts 128 KiB, and one cluster of
    /// the table of counts covers 8 MiB.
    #[test]
    fn qemu_accepts_many_tables_and_blocks_of_counts() {
        // The file outgrows its first block of counts within this range.
        for clusters in (246..=251).chain([20_000]) {
            let data = numbered(clusters * SECTOR);
            Pair::new(SECTOR, 2 * data.len() as u64, &[(0, &data)]).assert_sound();
        }
    }

    #[test]
    fn only_data_is_stored_and_holes_make_no_difference() {
        let data = numbered(CLUSTER);
        let pieces: [(u64, &[u8]); 3] = [(100, &data), (3 * GIB - 1, b"x"), (7 * GIB, b"y")];
        let sparse = Pair::new(CLUSTER, 8 * GIB, &pieces);
        sparse.assert_sound();
        // The header, three clusters of the top tables, three tables below, and the data.
        assert_eq!(sparse.qcow2().metadata().unwrap().len(), (1 + 3 + 3 + 4) * CLUSTER);

        let zeros = vec![0; 3 * CLUSTER as usize];
        let filled = [&[(0, &zeros[..]), (GIB, &zeros[..])], &pieces[..]].concat();
        assert_eq!(Pair::new(CLUSTER, 8 * GIB, &filled).1, sparse.1);
    }

    #[test]
    fn qemu_notices_a_wrong_count_and_a_wrong_byte() {
        for (place, verdicts) in [(3, [false, true]), (5, [true, false])] {
            let pair = Pair::new(CLUSTER, MIB, &[(0, b"data")]);
            let file = fs_err::OpenOptions::new().write(true).open(pair.qcow2()).unwrap();
            file.write_all_at(&[0; 4], place * CLUSTER).unwrap();
            assert_eq!(pair.verdicts(), verdicts);
        }
    }
}
