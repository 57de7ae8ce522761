//! What is to be stored under a key: its bytes, its digest, and a checksum of each part.

use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::{iter, thread};

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use kbake_common::digest::{Digest, Hashing};
use kbake_common::error::Advise;
use kbake_common::size::MIB;
use kbake_common::{privacy, sparse};

/// The AWS CLI's part size. A killed run loses the parts in flight, so smaller parts lose less.
const SMALLEST_PART: u64 = 8 * MIB;
/// Each part costs a round trip and the store some work, so a large file's parts grow up to this size.
const LARGE_PART: u64 = 32 * MIB;
/// Parts grow only while the file still has this many, so that a killed run loses a small share.
const FEWEST_PARTS: u64 = 64;
/// S3's limit for one object.
const MOST_PARTS: u64 = 10_000;

#[derive(Clone)]
pub(crate) struct Content {
    pub(crate) body: Body,
    pub(crate) size: u64,
    pub(crate) digest: Digest,
    /// Empty content has one empty part.
    pub(crate) parts: Arc<[Part]>,
    /// The source's permissions, which a copy in a folder must not exceed.
    pub(crate) mode: u32,
    /// Whether the key is meant to change, so that no cache may keep it.
    #[cfg_attr(not(feature = "any-cloud"), expect(dead_code, reason = "a folder has no headers"))]
    pub(crate) mutable: bool,
}

#[derive(Clone)]
pub(crate) enum Body {
    Bytes(Bytes),
    /// An open file, and its metadata from before it was hashed.
    File(Arc<File>, Arc<Metadata>),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Part {
    pub(crate) start: u64,
    pub(crate) size: u64,
    pub(crate) crc32: u32,
}

impl Content {
    pub(crate) fn of_bytes(bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        let (size, digest) = (bytes.len() as u64, Digest::of(&bytes));
        let parts = [Part { start: 0, size, crc32: crc32fast::hash(&bytes) }].into();
        Self { body: Body::Bytes(bytes), size, digest, parts, mode: 0o666, mutable: false }
    }

    /// Hashes a file in one pass, so that the digest and the parts' checksums cover the same bytes.
    pub(crate) fn of_file(path: &Path) -> Result<Self> {
        let file = fs_err::File::open(path)?.into_file();
        Self::of_open(file).with_context(|| format!("cannot read {}", path.display()))
    }

    /// Hashes a file that is already open.
    pub(crate) fn of_open(file: File) -> Result<Self> {
        let metadata = file.metadata()?;
        let size = metadata.len();
        let mode = privacy::readers(&metadata);
        let scanned = if size > SMALLEST_PART {
            scan_on_two_cores(&file, size)
        } else {
            let mut whole = Hashing::new(io::sink());
            Part::read(&file, 0, size, &mut whole).map(|part| ([part].into(), whole.digest()))
        };

        let body = Body::File(Arc::new(file), Arc::new(metadata));
        body.ensure_unchanged()?;
        let (parts, digest) = scanned?;
        Ok(Self { body, size, digest, parts, mode, mutable: false })
    }

    /// Hashes consecutive `parts` with `H`, for a service that does not take CRC32.
    ///
    /// Each part's CRC32 is checked here instead, to be sure that the file has not changed.
    #[cfg(feature = "any-cloud")]
    pub(crate) async fn hash<H: sha2::Digest>(&self, parts: &[Part]) -> Result<Vec<u8>> {
        let (body, parts) = (self.body.clone(), parts.to_vec());
        kbake_common::task::blocking(move || {
            let mut hasher = H::new();
            for part in parts {
                let mut crc32 = crc32fast::Hasher::new();
                let mut take = |_, chunk: &[u8]| {
                    hasher.update(chunk);
                    crc32.update(chunk);
                    Ok(())
                };
                let read = match &body {
                    Body::Bytes(bytes) => take(0, bytes),
                    Body::File(file, _) => read_range(file, part.start, part.size, take),
                };
                body.ensure_unchanged()?;
                read.context("cannot read the file")?;
                if crc32.finalize() != part.crc32 {
                    return Err(changed());
                }
            }
            Ok(hasher.finalize().to_vec())
        })
        .await
    }
}

impl Part {
    /// Reads a range of `file` to compute its checksum, and writes the bytes to `sink` too.
    pub(crate) fn read(
        file: &File,
        start: u64,
        size: u64,
        mut sink: impl Write,
    ) -> io::Result<Self> {
        let mut crc32 = crc32fast::Hasher::new();
        read_range(file, start, size, |_, chunk| {
            crc32.update(chunk);
            sink.write_all(chunk)
        })?;
        Ok(Self { start, size, crc32: crc32.finalize() })
    }
}

impl Body {
    /// Streams `size` bytes from `start`, as a request's body.
    #[cfg(feature = "any-cloud")]
    pub(crate) fn stream(&self, start: u64, size: u64) -> crate::net::Stream {
        use crate::net::Stream;
        match self {
            Self::Bytes(bytes) => Stream::of(bytes.slice(start as usize..(start + size) as usize)),
            Self::File(file, _) => Stream::of_file(file.clone(), start, size),
        }
    }

    /// Fails if the file has been written to since it was hashed.
    pub(crate) fn ensure_unchanged(&self) -> Result<()> {
        let Self::File(file, before) = self else { return Ok(()) };
        let stamp = |it: &Metadata| (it.len(), it.mtime(), it.mtime_nsec());
        if stamp(&file.metadata()?) != stamp(before) {
            return Err(changed());
        }
        Ok(())
    }
}

/// The error for a file that is no longer what was hashed.
pub(crate) fn changed() -> anyhow::Error {
    anyhow!("the file changed during the upload").hint("run again when nothing writes to it")
}

/// The parts and the digest of a large file.
///
/// S3 takes the digest only when an upload begins, so nothing is sent until this ends. SHA-256
/// cannot be split, and so has a core to itself while another reads ahead and takes the CRC32s.
fn scan_on_two_cores(file: &File, size: u64) -> io::Result<(Arc<[Part]>, Digest)> {
    const BUFFERS: usize = 4;
    let (to_hasher, filled) = mpsc::channel();
    // The buffers are reused, since the kernel takes longer to supply a new page than to fill one.
    let (to_reader, hashed) = mpsc::channel();
    let read_part = move |(start, size)| {
        let mut crc32 = crc32fast::Hasher::new();
        for (offset, length) in steps(start, size) {
            let mut buffer: Vec<u8> = hashed.recv().map_err(io::Error::other)?;
            buffer.resize(length, 0);
            sparse::read_at(file, &mut buffer, offset)?;
            crc32.update(&buffer);
            to_hasher.send(buffer).map_err(io::Error::other)?;
        }
        io::Result::Ok(Part { start, size, crc32: crc32.finalize() })
    };
    thread::scope(move |scope| {
        let reader = scope.spawn(move || ranges(size).map(read_part).collect::<io::Result<_>>());
        let mut whole = Hashing::new(io::sink());
        for buffer in iter::repeat_n(Vec::new(), BUFFERS).chain(filled) {
            whole.write_all(&buffer)?;
            // This fails for the last few buffers, when the reader has finished.
            _ = to_reader.send(buffer);
        }
        Ok((reader.join().expect("reading does not panic")?, whole.digest()))
    })
}

/// The start and size of each part of a file of `size` bytes.
fn ranges(size: u64) -> impl Iterator<Item = (u64, u64)> {
    let wanted = (size / FEWEST_PARTS).clamp(SMALLEST_PART, LARGE_PART);
    let step = size.div_ceil(MOST_PARTS).max(wanted).next_multiple_of(MIB);
    (0..size.div_ceil(step).max(1)).map(move |index| (index * step, step.min(size - index * step)))
}

/// Passes a range of `file` to `take`, piece by piece with each one's offset.
pub(crate) fn read_range(
    file: &File,
    start: u64,
    size: u64,
    mut take: impl FnMut(u64, &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut buffer = Vec::new();
    steps(start, size).try_for_each(|(offset, length)| {
        buffer.resize(length, 0);
        sparse::read_at(file, &mut buffer, offset)?;
        take(offset, &buffer)
    })
}

/// The offset and length of each read of a range.
fn steps(start: u64, size: u64) -> impl Iterator<Item = (u64, usize)> {
    const STEP: u64 = 512 << 10;
    (0..size).step_by(STEP as usize).map(move |done| (start + done, STEP.min(size - done) as usize))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use kbake_common::size::GIB;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn two_cores_find_what_one_does_and_stop_where_the_file_ends_early() {
        let size = 2 * SMALLEST_PART + 12_345;
        let bytes = Vec::from_iter((0..size).map(|index| (index % 251) as u8));
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(&bytes, 0).unwrap();

        let (parts, digest) = scan_on_two_cores(&file, size).unwrap();
        assert_eq!(digest, Digest::of(&bytes));
        let expected = bytes.chunks(SMALLEST_PART as usize).map(crc32fast::hash);
        assert!(parts.iter().map(|part| part.crc32).eq(expected));
        assert!(scan_on_two_cores(&file, size + 1).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn parts_cover_any_file_within_the_limits_of_s3(
            size in prop_oneof![Just(0), Just(SMALLEST_PART), 0..GIB, 0..5 * 1024 * GIB],
        ) {
            let parts = Vec::from_iter(ranges(size));
            prop_assert!((1..=MOST_PARTS).contains(&(parts.len() as u64)));
            let mut end = 0;
            for (index, &(start, length)) in parts.iter().enumerate() {
                let least = if index + 1 < parts.len() { 5 * MIB } else { size.min(1) };
                prop_assert!(start == end && (least..=5 * GIB).contains(&length));
                end += length;
            }
            prop_assert_eq!(end, size);
        }
    }
}
