//! qcow2 version 3, as QEMU's docs/interop/qcow2 lays it out.
//!
//! The [`tables`] come first, and then each cluster of the disk that is not all zeros.

mod tables;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::fs::FileExt;

use anyhow::{Result, ensure};
use flate2::read::DeflateDecoder;
use flate2::{Compress, Compression, FlushCompress, Status};
use kbake_common::digest::Digest;

use self::tables::{Header, Location, Tables};
use super::source::{DiskReader, DiskWriter, in_parallel};

/// The cluster size, which is QEMU's default. One second-level table then maps 512 MiB.
const CLUSTER: u64 = 1 << 16;
/// The deflate window. QEMU decompresses with a window of only 4 KiB, so it must not be larger.
const WINDOW_BITS: u8 = 12;

pub(super) fn write(source: &DiskReader, file: &File) -> Result<Digest> {
    convert(source, file, CLUSTER, false)
}

/// Writes the disk with each cluster deflated. That is the only compression that every QEMU reads.
pub(super) fn write_compressed(source: &DiskReader, file: &File) -> Result<Digest> {
    convert(source, file, CLUSTER, true)
}

fn convert(source: &DiskReader, mut file: &File, cluster: u64, compress: bool) -> Result<Digest> {
    let starts = source.pieces_with_data(cluster)?;
    let tables = Tables::plan(source.size(), cluster, &starts);
    let encode = |start| {
        let plain = source.read(start, cluster)?;
        if compress { Ok(deflate(&plain)?.unwrap_or(plain)) } else { Ok(plain) }
    };
    let (mut places, mut end) = (Vec::new(), tables.end());
    in_parallel(&starts, encode, |_, bytes: Vec<u8>| {
        let length = bytes.len() as u64;
        // Compressed clusters follow each other with no gap.
        let start = if length == cluster { end.next_multiple_of(cluster) } else { end };
        places.push(Location { start, length, is_compressed: length < cluster });
        end = start + length;
        Ok(file.write_all_at(&bytes, start)?)
    })?;
    file.set_len(end.next_multiple_of(cluster))?;
    tables.write(file, &places)?;
    file.rewind()?;
    Ok(Digest::of_reader(file)?.0)
}

/// Compresses a cluster. Returns `None` if that would not make it shorter.
fn deflate(plain: &[u8]) -> Result<Option<Vec<u8>>> {
    let mut compressor = Compress::new_with_window_bits(Compression::default(), false, WINDOW_BITS);
    let mut packed = Vec::with_capacity(plain.len());
    let status = compressor.compress_vec(plain, &mut packed, FlushCompress::Finish)?;
    Ok((status == Status::StreamEnd && packed.len() < plain.len()).then_some(packed))
}

pub(super) fn read(file: &File, disk: &DiskWriter) -> Result<()> {
    let header = Header::read(file)?;
    ensure!(header.size >= disk.size, "it holds a smaller disk than image.json describes");
    let (mut plain, length) = (vec![0; header.cluster as usize], file.metadata()?.len());
    header.each_cluster(file, disk.size, |start, place| {
        if place.is_compressed {
            // The table gives the length in whole sectors, and the file may end within the last of
            // them.
            let mut packed = vec![0; place.length.min(length.saturating_sub(place.start)) as usize];
            file.read_exact_at(&mut packed, place.start)?;
            DeflateDecoder::new(&packed[..]).read_exact(&mut plain)?;
        } else {
            file.read_exact_at(&mut plain, place.start)?;
        }
        Ok(disk.write(start, &plain)?)
    })
}
