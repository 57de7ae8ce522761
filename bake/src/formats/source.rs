//! Reads the raw disk for a conversion to another format, and writes it for a conversion back.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::mpsc::sync_channel;

use anyhow::{Result, ensure};
use kbake_common::image::Image;
use kbake_common::size::MIB;
use kbake_common::sparse;
use kbake_common::task::cores;

use crate::host::{has_data, is_zero};

/// The limit on threads. Each holds a few pieces in memory, and more would only wait for the disk.
const MOST_THREADS: usize = 24;

/// A raw disk to convert. Only the ranges that `image.json` lists as used are read: the rest is
/// zeros.
pub(crate) struct DiskReader {
    file: File,
    pub(super) image: Image,
}

impl DiskReader {
    pub(crate) fn open(folder: &Path, image: Image) -> Result<Self> {
        Ok(Self::new(fs_err::File::open(folder.join(&image.disk.file))?.into_file(), image))
    }

    pub(super) fn new(file: File, image: Image) -> Self {
        Self { file, image }
    }

    pub(super) fn size(&self) -> u64 {
        self.image.disk.size
    }

    /// Cuts the disk into pieces of `length` bytes, and returns the offsets of those that are not
    /// all zeros.
    pub(super) fn pieces_with_data(&self, length: u64) -> Result<Vec<u64>> {
        let pieces = |used: &Range<u64>| used.start / length..used.end.div_ceil(length);
        let mut indexes = Vec::from_iter(self.image.disk.used.iter().flat_map(pieces));
        indexes.dedup();
        let mut starts = Vec::new();
        for start in indexes.into_iter().map(|index| index * length) {
            if has_data(&self.file, &(start..self.size().min(start + length)))? {
                starts.push(start);
            }
        }
        Ok(starts)
    }

    /// Reads `length` bytes from `start` on. Bytes past the end of the disk are zeros.
    pub(super) fn read(&self, start: u64, length: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        let inside = length.min(self.size().saturating_sub(start));
        sparse::read_at(&self.file, &mut bytes[..inside as usize], start)?;
        Ok(bytes)
    }
}

/// Does `work` for each of `starts` on all cores, and hands the results to `take` in their order.
pub(super) fn in_parallel<T: Send>(
    starts: &[u64],
    work: impl Fn(u64) -> Result<T> + Sync,
    mut take: impl FnMut(u64, T) -> Result<()>,
) -> Result<()> {
    let (threads, work) = (cores().min(MOST_THREADS), &work);
    std::thread::scope(|scope| {
        let start_thread = |first| {
            let (sender, results) = sync_channel(2);
            let mut own = starts.iter().skip(first).step_by(threads);
            // Stop at a failed send: it means that `take` has failed and nobody is receiving.
            scope.spawn(move || own.all(|&start| sender.send(work(start)).is_ok()));
            results
        };
        let queues = Vec::from_iter((0..threads).map(start_thread));
        let mut turns = starts.iter().zip(queues.iter().cycle());
        turns.try_for_each(|(&start, results)| take(start, results.recv()??))
    })
}

/// A raw disk that is being restored, as a new sparse file of the disk's size.
pub(super) struct DiskWriter<'a> {
    pub(super) file: &'a File,
    pub(super) size: u64,
}

impl DiskWriter<'_> {
    /// Writes `bytes` at `start`, unless they are all zeros. Bytes past the disk's end are padding,
    /// and are dropped.
    pub(super) fn write(&self, start: u64, bytes: &[u8]) -> io::Result<()> {
        let inside = &bytes[..self.size.saturating_sub(start).min(bytes.len() as u64) as usize];
        if is_zero(inside) { Ok(()) } else { self.file.write_all_at(inside, start) }
    }

    /// Copies the whole disk from the stream `disk`.
    pub(super) fn fill(&self, mut disk: impl Read) -> Result<()> {
        let mut piece = vec![0; MIB as usize];
        for start in (0..self.size).step_by(piece.len()) {
            let piece = &mut piece[..MIB.min(self.size - start) as usize];
            disk.read_exact(piece)?;
            self.write(start, piece)?;
        }
        Ok(())
    }
}

/// Checks a length that was read from a file against the largest that kbake writes, before it is
/// allocated.
pub(super) fn bounded(length: u64, most: u64) -> Result<usize> {
    ensure!(length <= most, "a part of it claims to have {length} bytes");
    Ok(length as usize)
}
