//! Reads a file in chunks for an upload, with few allocations and few switches between threads.

use std::collections::VecDeque;
use std::fs::File;
use std::io::IoSliceMut;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::{Bytes, BytesMut};
use kbake_common::task::blocking;
use rustix::io::{ReadWriteFlags, preadv2};

/// The size of a chunk. It is small enough to stay in a core's cache, and for many uploads to run
/// at once.
const CHUNK: u64 = 256 << 10;

/// A range of a file, chunk by chunk.
pub(super) struct Reader {
    file: Arc<File>,
    unread: Range<u64>,
    /// The chunks that were handed out, oldest first. Their buffers are reused once the receiver
    /// has dropped them, since getting fresh pages from the kernel takes longer than filling them.
    lent: VecDeque<Bytes>,
}

impl Reader {
    pub(super) fn new(file: Arc<File>, unread: Range<u64>) -> Self {
        Self { file, unread, lent: VecDeque::new() }
    }

    pub(super) async fn next(&mut self) -> Result<Option<Bytes>> {
        if self.unread.is_empty() {
            return Ok(None);
        }
        let offset = self.unread.start;
        self.unread.start = self.unread.end.min(offset + CHUNK);
        let free = self.lent.pop_front_if(|chunk| chunk.is_unique());
        let mut chunk = free.map(BytesMut::from).unwrap_or_default();
        chunk.resize((self.unread.start - offset) as usize, 0);

        // Read what the page cache holds without blocking, and leave only the rest to a blocking
        // thread. An error is ignored here, as the blocking read will report it.
        let slices = &mut [IoSliceMut::new(&mut chunk)];
        let cached = preadv2(&self.file, slices, offset, ReadWriteFlags::NOWAIT).unwrap_or(0);
        if cached < chunk.len() {
            let file = self.file.clone();
            let read = blocking(move || {
                file.read_exact_at(&mut chunk[cached..], offset + cached as u64)?;
                Ok(chunk)
            });
            chunk = read.await.context("cannot read the file")?;
        }
        let chunk = chunk.freeze();
        self.lent.push_back(chunk.clone());
        Ok(Some(chunk))
    }
}

#[cfg(test)]
mod tests {
    use rustix::fs::{Advice, fadvise};

    use super::*;

    const SIZE: u64 = 5 * CHUNK + 123;

    fn sample() -> (Arc<File>, Vec<u8>) {
        let bytes = Vec::from_iter((0..SIZE).map(|index| (index % 251) as u8));
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(&bytes, 0).unwrap();
        (Arc::new(file), bytes)
    }

    #[tokio::test]
    async fn a_buffer_is_used_again_only_when_it_has_been_dropped() {
        let (file, bytes) = sample();
        let (mut reader, mut read) = (Reader::new(file.clone(), 7..SIZE), Vec::new());
        while let Some(chunk) = reader.next().await.unwrap() {
            read.extend_from_slice(&chunk);
        }
        assert!(read == bytes[7..] && reader.lent.len() == 1);

        let (mut reader, mut kept) = (Reader::new(file, 7..SIZE), Vec::new());
        while let Some(chunk) = reader.next().await.unwrap() {
            kept.push(chunk);
        }
        assert!(kept.concat() == bytes[7..]);
    }

    #[tokio::test]
    async fn what_is_not_cached_is_read_too_and_an_early_end_is_an_error() {
        let (file, bytes) = sample();
        file.sync_all().unwrap();
        fadvise(&file, 0, None, Advice::DontNeed).unwrap();
        let mut reader = Reader::new(file, 0..SIZE + 1);
        for expected in bytes.chunks_exact(CHUNK as usize) {
            assert!(reader.next().await.unwrap().unwrap() == expected);
        }
        assert!(reader.next().await.is_err());
    }
}
