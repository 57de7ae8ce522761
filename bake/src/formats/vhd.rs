//! A fixed VHD, as Azure needs it: the raw disk, and a footer of one sector.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::Result;
use kbake_common::digest::Digest;
use kbake_common::image::Image;
use kbake_common::size::{GIB, MIB};
use kbake_common::sparse;

use super::raw::SECTOR;
use super::source::{DiskReader, DiskWriter, in_parallel};

/// The largest VHD that Azure boots from.
pub(super) const LARGEST: u64 = 1023 * GIB;
/// The footer counts seconds from the start of 2000.
const EPOCH: i64 = 946_684_800;
/// The checksum's offset in the footer.
const CHECKSUM: usize = 64;

pub(super) fn write(source: &DiskReader, file: &File) -> Result<Digest> {
    let read = |start| Ok(source.read(start, MIB)?);
    let write = |start, piece: Vec<u8>| Ok(file.write_all_at(&piece, start)?);
    in_parallel(&source.pieces_with_data(MIB)?, read, write)?;
    // Azure takes only whole mebibytes.
    let size = source.size().next_multiple_of(MIB);
    file.write_all_at(&footer(&source.image, size), size)?;
    Ok(sparse::digest(file)?)
}

fn footer(image: &Image, size: u64) -> Vec<u8> {
    let created = u32::try_from(image.created.as_second() - EPOCH).unwrap_or(0);
    let fields: [&[u8]; 14] = [
        b"conectix",
        &2u32.to_be_bytes(), // A reserved feature, which must be set.
        &[0, 1, 0, 0],       // The format's version.
        &[0xff; 8],          // No further header.
        &created.to_be_bytes(),
        b"kbak",       // The program that created the file.
        &[0, 1, 0, 0], // That program's version.
        b"Wi2k",       // The creator's system. The format defines only Windows and Macintosh.
        &size.to_be_bytes(),
        &size.to_be_bytes(),
        &[0xff, 0xff, 16, 255], // The largest geometry. With any other, QEMU derives the size from it.
        &2u32.to_be_bytes(),    // A fixed disk.
        &[0; 4],                // The checksum.
        &image.disk.digest.as_bytes()[..16], // The disk's unique id.
    ];
    let mut footer = fields.concat();
    let sum: u32 = footer.iter().map(|&byte| u32::from(byte)).sum();
    footer[CHECKSUM..][..4].copy_from_slice(&(!sum).to_be_bytes());
    footer.resize(SECTOR as usize, 0);
    footer
}

pub(super) fn read(file: &File, disk: &DiskWriter) -> Result<()> {
    disk.fill(file)
}
