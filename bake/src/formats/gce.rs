//! The tarball that Google Compute Engine imports: `disk.raw` of whole gibibytes, as a sparse member
//! of a GNU tar, in one gzip member.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;
use flate2::{Compress, Compression, Crc, FlushCompress};
use kbake_common::digest::{Digest, Hashing};
use kbake_common::size::{GIB, MIB};
use tar::{EntryType, GnuExtSparseHeader, GnuSparseHeader, Header};

use super::raw;
use super::source::{DiskReader, DiskWriter, in_parallel};

/// An instance's disk has the size of its image unless the user asks for more, and this is GCE's
/// minimum for a boot disk. The added zeros take no room in a sparse tar.
const SMALLEST_DISK: u64 = 10 * GIB;
const PIECE: u64 = MIB;
/// A minimal gzip header: deflate, no flags, no time, made on Unix.
const GZIP_HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 3];
/// A tar ends with two empty blocks, and GNU tar then pads it to a whole record.
const TAR_END: usize = 1024;
const TAR_RECORD: usize = 10_240;

pub(super) fn write(source: &DiskReader, file: &File) -> Result<Digest> {
    let starts = source.pieces_with_data(PIECE)?;
    let headers = tar_headers(source, &starts)?;
    let length = headers.len() + starts.len() * PIECE as usize;
    let end = vec![0; (length + TAR_END).next_multiple_of(TAR_RECORD) - length];

    let (mut output, mut crc) = (Hashing::new(file), Crc::new());
    output.write_all(&GZIP_HEADER)?;
    let mut append = |part: Deflated| {
        crc.combine(&part.crc);
        anyhow::Ok(output.write_all(&part.bytes)?)
    };
    append(Deflated::new(&headers, FlushCompress::Sync)?)?;
    let deflate = |start| Deflated::new(&source.read(start, PIECE)?, FlushCompress::Sync);
    in_parallel(&starts, deflate, |_, part| append(part))?;
    append(Deflated::new(&end, FlushCompress::Finish)?)?;
    // gzip's trailer: the CRC, and the low 32 bits of the uncompressed length.
    output
        .write_all([crc.sum(), (length + end.len()) as u32].map(u32::to_le_bytes).as_flattened())?;
    Ok(output.digest())
}

/// A part of a deflate stream. As in pigz, each ends on a byte boundary, so the parts can be
/// compressed in parallel and then joined.
struct Deflated {
    bytes: Vec<u8>,
    crc: Crc,
}

impl Deflated {
    fn new(plain: &[u8], end: FlushCompress) -> Result<Self> {
        let (mut bytes, mut crc) = (Vec::with_capacity(plain.len() * 9 / 8 + 1024), Crc::new());
        Compress::new(Compression::default(), false).compress_vec(plain, &mut bytes, end)?;
        ensure!(
            bytes.len() < bytes.capacity(),
            "a compressed piece of the disk does not fit in its buffer"
        );
        crc.update(plain);
        Ok(Self { bytes, crc })
    }
}

/// The tar's headers, which list where each run of data belongs in the sparse file.
fn tar_headers(source: &DiskReader, starts: &[u64]) -> io::Result<Vec<u8>> {
    let size = source.size().next_multiple_of(GIB).max(SMALLEST_DISK);
    let rows = starts.chunk_by(|before, after| before + PIECE == *after);
    let mut runs = Vec::from_iter(rows.map(|row| row[0]..row[row.len() - 1] + PIECE));
    // A last, empty run tells tar the file's full length.
    runs.push(size..size);

    let mut header = Header::new_gnu();
    header.set_entry_type(EntryType::GNUSparse);
    header.set_path(raw::FILE)?;
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(source.image.created.as_second().unsigned_abs());
    header.set_size(starts.len() as u64 * PIECE);
    let gnu = header.as_gnu_mut().expect("it was made as one");
    gnu.set_real_size(size);
    let mut rest = list_runs(&mut gnu.sparse, &runs);
    gnu.set_is_extended(!rest.is_empty());
    header.set_cksum();

    let mut bytes = header.as_bytes().to_vec();
    while !rest.is_empty() {
        let mut extension = GnuExtSparseHeader::new();
        rest = list_runs(extension.sparse_mut(), rest);
        extension.set_is_extended(!rest.is_empty());
        bytes.extend(extension.as_bytes());
    }
    Ok(bytes)
}

/// Writes as many `runs` as fit into a header's `slots`, and returns the rest.
fn list_runs<'a>(slots: &mut [GnuSparseHeader], runs: &'a [Range<u64>]) -> &'a [Range<u64>] {
    for (slot, run) in slots.iter_mut().zip(runs) {
        slot.set_offset(run.start);
        slot.set_length(run.end - run.start);
    }
    &runs[runs.len().min(slots.len())..]
}

pub(super) fn read(file: &File, disk: &DiskWriter) -> Result<()> {
    let mut archive = tar::Archive::new(GzDecoder::new(file));
    disk.fill(archive.entries()?.next().context("the archive is empty")??)
}
