//! What is to be stored under a key: its bytes, its digest, and a checksum of each part.

use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result};
use bytes::Bytes;
use kbake_common::digest::{Digest, Hashing};
use kbake_common::fail;
use kbake_common::size::MIB;

/// The AWS CLI's size. A kill loses the parts in flight, so smaller is safer.
const SMALLEST_PART: u64 = 8 * MIB;
const MOST_PARTS: u64 = 10_000;

#[derive(Clone)]
pub(super) struct Content {
    pub(super) body: Body,
    pub(super) size: u64,
    pub(super) digest: Digest,
    /// At least one, which is empty if the content is.
    pub(super) parts: Arc<[Part]>,
    /// Whether the key is meant to change, so that no cache may keep it.
    #[cfg_attr(not(feature = "aws"), expect(dead_code, reason = "a folder has no headers"))]
    pub(super) mutable: bool,
}

#[derive(Clone)]
pub(super) enum Body {
    Bytes(Bytes),
    /// With its metadata from before it was hashed.
    File(Arc<File>, Arc<Metadata>),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Part {
    pub(super) start: u64,
    pub(super) size: u64,
    pub(super) crc32: u32,
}

impl Content {
    pub(super) fn of_bytes(bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        let (size, digest) = (bytes.len() as u64, Digest::of(&bytes));
        let parts = [Part { start: 0, size, crc32: crc32fast::hash(&bytes) }].into();
        Self { body: Body::Bytes(bytes), size, digest, parts, mutable: false }
    }

    /// Reads a file once, so that the checksums of the parts are of the bytes behind the digest.
    pub(super) fn of_file(path: &Path) -> Result<Self> {
        let file = fs_err::File::open(path)?.into_file();
        let metadata = file.metadata()?;
        let size = metadata.len();
        let read = |sink: &mut dyn Write| {
            ranges(size).map(|(start, size)| Part::read(&file, start, size, &mut *sink)).collect()
        };
        let (parts, digest): (io::Result<_>, _) = if size > SMALLEST_PART {
            hash_aside(read)
        } else {
            let mut whole = Hashing::new(io::sink());
            (read(&mut whole), whole.digest())
        };

        let body = Body::File(Arc::new(file), Arc::new(metadata));
        body.ensure_unchanged()?;
        let parts = parts.with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self { body, size, digest, parts, mutable: false })
    }
}

impl Part {
    /// The part that is a range of `file`. Its bytes go to `sink` on the way.
    pub(super) fn read(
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
    /// Fails if the file has been written to since it was hashed.
    pub(super) fn ensure_unchanged(&self) -> Result<()> {
        let Self::File(file, before) = self else { return Ok(()) };
        let stamp = |it: &Metadata| (it.len(), it.mtime(), it.mtime_nsec());
        if stamp(&file.metadata()?) != stamp(before) {
            fail!("the file changed during the upload"; "run again when nothing writes to it");
        }
        Ok(())
    }
}

/// Hashes what `write` writes on another core. Nothing of a file is sent until it is hashed.
fn hash_aside<T>(write: impl FnOnce(&mut dyn Write) -> T) -> (T, Digest) {
    struct Chunks(mpsc::SyncSender<Vec<u8>>);

    impl Write for Chunks {
        fn write(&mut self, chunk: &[u8]) -> io::Result<usize> {
            self.0.send(chunk.to_vec()).map(|()| chunk.len()).map_err(io::Error::other)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let (sender, chunks) = mpsc::sync_channel::<Vec<u8>>(8);
    let hasher = std::thread::spawn(move || {
        let mut whole = Hashing::new(io::sink());
        chunks.iter().for_each(|chunk| whole.write_all(&chunk).expect("a sink takes all"));
        whole.digest()
    });
    let result = write(&mut Chunks(sender));
    (result, hasher.join().expect("hashing does not panic"))
}

/// The start and size of each part of a file of `size` bytes.
fn ranges(size: u64) -> impl Iterator<Item = (u64, u64)> {
    let step = size.div_ceil(MOST_PARTS).next_multiple_of(MIB).max(SMALLEST_PART);
    (0..size.div_ceil(step).max(1)).map(move |index| (index * step, step.min(size - index * step)))
}

/// Passes a range of `file` to `take`, piece by piece with each one's offset.
pub(super) fn read_range(
    file: &File,
    start: u64,
    size: u64,
    mut take: impl FnMut(u64, &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    const STEP: u64 = 256 << 10;
    let mut buffer = vec![0; STEP.min(size) as usize];
    (0..size).step_by(STEP as usize).try_for_each(|done| {
        let chunk = &mut buffer[..STEP.min(size - done) as usize];
        file.read_exact_at(chunk, start + done)?;
        take(start + done, chunk)
    })
}

#[cfg(test)]
mod tests {
    use kbake_common::size::GIB;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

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
