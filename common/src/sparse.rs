//! Reads and hashes sparse files. It skips their holes, since reading those would fill the page
//! cache.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use crate::digest::{Digest, Hashing};
use crate::image::Disk;

/// The size of the chunks that are hashed. Changing it would change every [`quick_digest`].
const CHUNK: usize = 64 << 10;
static ZEROS: [u8; CHUNK] = [0; CHUNK];

/// Fills `buffer` from `offset` on, like `read_exact_at`.
pub fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    let end = offset + buffer.len() as u64;
    if next_data(file, offset)? < end {
        return file.read_exact_at(buffer, offset);
    }
    buffer.fill(0);
    Ok(())
}

/// The offset of the first data at or after `offset`, or the file's length if only a hole follows.
fn next_data(file: &File, offset: u64) -> io::Result<u64> {
    match seek(file, SeekFrom::Data(offset)) {
        Err(Errno::NXIO) => Ok(file.metadata()?.len()),
        // Some file systems cannot report holes. Treat the whole file as data there.
        found => Ok(found.unwrap_or(offset)),
    }
}

/// The SHA-256 of the whole file.
pub fn digest(file: &File) -> io::Result<Digest> {
    let mut hasher = Hashing::new(io::sink());
    each_chunk(file, |_, chunk, _| hasher.write_all(chunk))?;
    Ok(hasher.digest())
}

/// The SHA-256 of the file's length, and then of the offset and bytes of each 64 KiB that is not all zeros.
///
/// Like [`digest`], it depends on every byte and not on where the holes are, but it need not hash
/// the holes.
pub fn quick_digest(file: &File) -> io::Result<Digest> {
    let mut hasher = Hashing::new(io::sink());
    hasher.write_all(&file.metadata()?.len().to_be_bytes())?;
    each_chunk(file, |start, chunk, is_hole| {
        if !is_hole && *chunk != ZEROS[..chunk.len()] {
            hasher.write_all(&start.to_be_bytes())?;
            hasher.write_all(chunk)?;
        }
        Ok(())
    })?;
    Ok(hasher.digest())
}

/// Whether the file is the `disk` that `image.json` describes. It uses the quick digest if there is
/// one.
pub fn is_disk(file: &File, disk: &Disk) -> io::Result<bool> {
    Ok(match disk.sparse_digest {
        Some(expected) => quick_digest(file)? == expected,
        None => digest(file)? == disk.digest,
    })
}

/// Calls `take` with each chunk's offset and bytes, and whether the chunk lies in a hole.
fn each_chunk(
    file: &File,
    mut take: impl FnMut(u64, &[u8], bool) -> io::Result<()>,
) -> io::Result<()> {
    let (size, mut buffer, mut data) = (file.metadata()?.len(), vec![0; CHUNK], 0);
    for start in (0..size).step_by(CHUNK) {
        let length = (size - start).min(CHUNK as u64);
        if data <= start {
            data = next_data(file, start)?;
        }
        if data < start + length {
            file.read_exact_at(&mut buffer[..length as usize], start)?;
            take(start, &buffer[..length as usize], false)?;
        } else {
            take(start, &ZEROS[..length as usize], true)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(size: u64, writes: &[(u64, &[u8])]) -> File {
        let file = tempfile::tempfile().unwrap();
        file.set_len(size).unwrap();
        writes.iter().for_each(|(at, bytes)| file.write_all_at(bytes, *at).unwrap());
        file
    }

    #[test]
    fn a_read_gives_zeros_for_a_hole_and_fails_past_the_end() {
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(b"data", 1 << 20).unwrap();
        file.set_len(2 << 20).unwrap();
        let read = |offset| {
            let mut buffer = [1; 4];
            read_at(&file, &mut buffer, offset).map(|()| buffer).ok()
        };
        assert_eq!([read(0), read((2 << 20) - 4)], [Some([0; 4]); 2]);
        assert_eq!(read((1 << 20) - 2), Some(*b"\0\0da"));
        assert_eq!(read((2 << 20) - 3), None);
    }

    #[test]
    fn holes_hash_as_zeros() {
        for size in [(1 << 20) + 4, 3 << 20] {
            let file = file(size, &[(70_000, b"data"), (1 << 20, b"data")]);
            let whole = Digest::of_reader(&file).unwrap().0;
            assert_eq!(digest(&file).unwrap(), whole);
        }
    }

    #[test]
    fn a_quick_digest_sees_every_byte_and_no_hole() {
        let quick = |size, writes: &[(u64, &[u8])]| quick_digest(&file(size, writes)).unwrap();
        let plain = quick(1_000_000, &[(70_000, b"a")]);
        assert_eq!(quick(1_000_000, &[(70_000, b"a"), (500_000, b"\0")]), plain);
        assert_ne!(quick(1_000_000, &[(70_000 + 65_536, b"a")]), plain);
        assert_ne!(quick(1_000_000, &[(70_000, b"a"), (999_999, b"b")]), plain);
        assert_ne!(quick(1_000_001, &[(70_000, b"a")]), plain);
    }
}
