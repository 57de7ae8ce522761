//! The raw disk compressed with Zstandard, as a series of frames. Decompressors read them as one
//! stream.
//!
//! Separate frames can be compressed on all cores, and those for free space need not be read at
//! all.

use std::fs::File;
use std::io::Write;

use anyhow::Result;
use kbake_common::digest::{Digest, Hashing};
use kbake_common::size::MIB;
use zstd::bulk::Compressor;

use super::source::{DiskReader, DiskWriter, in_parallel};

/// The compression level, which is the `zstd` command's default.
const LEVEL: i32 = 3;
/// The uncompressed size of a frame. It is twice the level's window, so splitting costs little
/// space.
const PIECE: u64 = 4 * MIB;

pub(super) fn write(source: &DiskReader, file: &File) -> Result<Digest> {
    let (with_data, empty) = (source.pieces_with_data(PIECE)?, frame(&vec![0; PIECE as usize])?);
    let compress = |start| {
        let length = PIECE.min(source.size() - start);
        if length == PIECE && with_data.binary_search(&start).is_err() {
            return Ok(empty.clone());
        }
        frame(&source.read(start, length)?)
    };
    let starts = Vec::from_iter((0..source.size()).step_by(PIECE as usize));
    let mut output = Hashing::new(file);
    in_parallel(&starts, compress, |_, frame| Ok(output.write_all(&frame)?))?;
    Ok(output.digest())
}

fn frame(piece: &[u8]) -> Result<Vec<u8>> {
    let mut compressor = Compressor::new(LEVEL)?;
    compressor.include_checksum(true)?;
    Ok(compressor.compress(piece)?)
}

pub(super) fn read(file: &File, disk: &DiskWriter) -> Result<()> {
    disk.fill(zstd::Decoder::new(file)?)
}
