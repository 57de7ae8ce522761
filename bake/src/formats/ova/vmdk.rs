//! A stream-optimized VMDK, as VMware's Virtual Disk Format 5.0 lays it out.
//!
//! The disk is cut into grains, each compressed and led by a marker. A table follows the grains that
//! it lists, and the directory of tables comes last, so the file is written and read in one pass.

use std::io::{self, Read, Write};

use anyhow::{Result, ensure};
use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;

use crate::formats::raw::SECTOR;
use crate::formats::source::{DiskReader, DiskWriter, bounded, in_parallel};

pub(super) const FILE: &str = "disk.vmdk";
const MAGIC: &[u8] = b"KDMV";
const GRAIN: u64 = 64 << 10;
const GRAINS_IN_A_TABLE: u64 = 512;
const TABLE_SPAN: u64 = GRAIN * GRAINS_IN_A_TABLE;
/// The room for the descriptor, which follows the header.
const DESCRIPTOR_SECTORS: u64 = 20;
/// The number of bytes before the first grain.
const OVERHEAD: u64 = GRAIN;
/// As the directory's offset in the header, this means that the footer has the real offset.
const SEE_FOOTER: u64 = u64::MAX;
/// The length of a grain's marker.
const MARKER: usize = 12;

/// The kinds of marker that introduce something other than a grain.
#[derive(Clone, Copy)]
enum Metadata {
    End = 0,
    Table = 1,
    Directory = 2,
    Footer = 3,
}

/// Writes `source` as the start of a disk of `capacity` bytes, and returns the file's length.
pub(super) fn write(source: &DiskReader, capacity: u64, output: impl Write) -> Result<u64> {
    let mut stream = Stream { output, sectors: 0 };
    let mut start =
        [header(capacity, SEE_FOOTER), descriptor(source, capacity).into_bytes()].concat();
    start.resize(OVERHEAD as usize, 0);
    stream.append(&start)?;

    let mut directory = vec![0; capacity.div_ceil(TABLE_SPAN) as usize];
    let grains = source.pieces_with_data(GRAIN)?;
    for starts in grains.chunk_by(|one, next| one / TABLE_SPAN == next / TABLE_SPAN) {
        let mut table = [0; GRAINS_IN_A_TABLE as usize];
        let append = |start, grain: Vec<u8>| {
            table[(start % TABLE_SPAN / GRAIN) as usize] = stream.append(&grain)?;
            Ok(())
        };
        in_parallel(starts, |start| grain(source, start), append)?;
        directory[(starts[0] / TABLE_SPAN) as usize] =
            stream.append_metadata(Metadata::Table, &as_bytes(&table))?;
    }
    let directory = stream.append_metadata(Metadata::Directory, &as_bytes(&directory))?;
    stream.append_metadata(Metadata::Footer, &header(capacity, directory.into()))?;
    stream.append_metadata(Metadata::End, &[])?;
    Ok(u64::from(stream.sectors) * SECTOR)
}

struct Stream<W> {
    output: W,
    sectors: u32,
}

impl<W: Write> Stream<W> {
    /// Writes `bytes` as whole sectors, and returns the number of the first.
    fn append(&mut self, bytes: &[u8]) -> io::Result<u32> {
        let (first, length) = (self.sectors, bytes.len().next_multiple_of(SECTOR as usize));
        self.output.write_all(bytes)?;
        self.output.write_all(&[0; SECTOR as usize][..length - bytes.len()])?;
        self.sectors += (length as u64 / SECTOR) as u32;
        Ok(first)
    }

    fn append_metadata(&mut self, kind: Metadata, bytes: &[u8]) -> io::Result<u32> {
        let sectors = (bytes.len() as u64).div_ceil(SECTOR);
        self.append(&[&sectors.to_le_bytes()[..], &[0; 4], &(kind as u32).to_le_bytes()].concat())?;
        self.append(bytes)
    }
}

fn as_bytes(sectors: &[u32]) -> Vec<u8> {
    sectors.iter().flat_map(|sector| sector.to_le_bytes()).collect()
}

/// The compressed grain at `start`, after a marker with its sector on the disk and its compressed length.
fn grain(source: &DiskReader, start: u64) -> Result<Vec<u8>> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(&source.read(start, GRAIN)?)?;
    let data = encoder.finish()?;
    Ok([&(start / SECTOR).to_le_bytes()[..], &(data.len() as u32).to_le_bytes(), &data].concat())
}

fn header(capacity: u64, directory: u64) -> Vec<u8> {
    let fields: [&[u8]; 14] = [
        MAGIC,
        &3u32.to_le_bytes(),        // ESXi takes no earlier version.
        &0x3_0001u32.to_le_bytes(), // Flags: markers, compressed grains, and the line-end test below.
        &(capacity / SECTOR).to_le_bytes(),
        &(GRAIN / SECTOR).to_le_bytes(),
        &1u64.to_le_bytes(), // Where the descriptor starts.
        &DESCRIPTOR_SECTORS.to_le_bytes(),
        &(GRAINS_IN_A_TABLE as u32).to_le_bytes(),
        &[0; 8], // No second directory.
        &directory.to_le_bytes(),
        &(OVERHEAD / SECTOR).to_le_bytes(),
        &[0],                // The file was closed cleanly.
        b"\n \r\n",          // A transfer as text would change these.
        &1u16.to_le_bytes(), // Deflate.
    ];
    let mut header = fields.concat();
    header.resize(SECTOR as usize, 0);
    header
}

fn descriptor(source: &DiskReader, capacity: u64) -> String {
    let (sectors, id) = (capacity / SECTOR, &source.image.disk.digest.hex()[..8]);
    let cylinders = (sectors / (255 * 63)).clamp(1, 65_535);
    // A descriptor has no name for the paravirtual adapter. VMware takes the adapter from the OVF.
    format!(
        "# Disk DescriptorFile\n\
         version=1\n\
         CID={id}\n\
         parentCID=ffffffff\n\
         createType=\"streamOptimized\"\n\
         \n\
         RW {sectors} SPARSE \"{FILE}\"\n\
         \n\
         ddb.adapterType = \"lsilogic\"\n\
         ddb.geometry.cylinders = \"{cylinders}\"\n\
         ddb.geometry.heads = \"255\"\n\
         ddb.geometry.sectors = \"63\"\n\
         ddb.virtualHWVersion = \"13\"\n"
    )
}

/// Unpacks a VMDK into `disk` by following its markers, as VMware's importers do. It ignores the tables.
pub(super) fn read(mut stream: impl Read, disk: &DiskWriter) -> Result<()> {
    let mut take = |length| {
        let mut bytes = vec![0; length];
        stream.read_exact(&mut bytes).map(|()| bytes)
    };
    ensure!(take(OVERHEAD as usize)?.starts_with(MAGIC), "the disk in the OVA is not a VMDK");
    loop {
        let mut record = take(SECTOR as usize)?;
        let number = u64::from_le_bytes(record[..8].try_into()?);
        let length = u32::from_le_bytes(record[8..MARKER].try_into()?);
        match (number, length) {
            (0, 0) => return Ok(()),
            // The directory of the largest disk has 512 sectors.
            (sectors, 0) => drop(take(bounded(sectors, 512)? * SECTOR as usize)?),
            (sector, length) => {
                let end = MARKER + bounded(length.into(), 2 * GRAIN)?;
                record.extend(take(end.next_multiple_of(SECTOR as usize) - record.len())?);
                let mut grain = vec![0; GRAIN as usize];
                ZlibDecoder::new(&record[MARKER..end]).read_exact(&mut grain)?;
                disk.write(sector.saturating_mul(SECTOR), &grain)?;
            }
        }
    }
}
