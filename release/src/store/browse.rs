//! Listing, downloading and deleting a store's files, which an upload never does.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use async_trait::async_trait;
use jiff::Timestamp;
use kbake_common::digest::{Digest, Hashing};
use kbake_common::error::Advise;
use kbake_common::retry::Fault;
use parking_lot::Mutex;

use crate::net::{Meter, Stream};

/// A run of zeros of this length stays a hole in a downloaded file.
static ZEROS: [u8; 16 << 10] = [0; 16 << 10];

/// Keys are paths under the destination. Each call retries by itself.
#[async_trait]
pub(crate) trait Browse: Send + Sync {
    /// The files whose keys start with `prefix`, at any depth and in any order.
    async fn list(&self, prefix: &str) -> Result<Vec<StoredFile>>;

    /// Passes the bytes of `key` to `download`. Returns `false` if there is no such file.
    async fn download(&self, key: &str, download: &Download<'_>) -> Result<bool>;

    /// Deletes `key`, if it exists.
    async fn delete(&self, key: &str) -> Result<()>;

    /// When an unfinished upload under `prefix` was last written to, in a store that hides such
    /// uploads from [`Self::list`].
    async fn last_upload_activity(&self, _prefix: &str) -> Result<Option<Timestamp>> {
        Ok(None)
    }

    /// Drops the unfinished uploads under `prefix`, in a store that hides them from [`Self::list`].
    async fn abort_uploads(&self, _prefix: &str) -> Result<()> {
        Ok(())
    }
}

/// A file as a store lists it.
#[derive(Debug, Clone)]
pub struct StoredFile {
    /// Its path under the destination.
    pub key: String,
    /// Its length.
    pub size: u64,
    /// When it was last written, if the store says so.
    pub written: Option<Timestamp>,
}

/// Hashes one file as it arrives, over several attempts if a connection breaks.
pub(crate) struct Download<'a> {
    expected_size: u64,
    /// Where the bytes are kept, if they are.
    copy: Option<&'a File>,
    meter: &'a Meter,
    received: Mutex<Received>,
}

struct Received {
    size: u64,
    hasher: Hashing<io::Sink>,
}

impl Received {
    fn nothing() -> Self {
        Self { size: 0, hasher: Hashing::new(io::sink()) }
    }
}

impl<'a> Download<'a> {
    pub(crate) fn new(expected_size: u64, copy: Option<&'a File>, meter: &'a Meter) -> Self {
        Self { expected_size, copy, meter, received: Mutex::new(Received::nothing()) }
    }

    /// The `Range` header that asks for the rest, once an attempt has broken off.
    #[cfg(feature = "any-cloud")]
    pub(super) fn range(&self) -> Option<String> {
        let size = self.received.lock().size;
        (1..self.expected_size).contains(&size).then(|| format!("bytes={size}-"))
    }

    /// Takes the reply to a request with [`Self::range`]. A server may ignore that, and send all.
    #[cfg(feature = "any-cloud")]
    pub(super) async fn receive_reply(
        &self,
        http: &crate::net::Http,
        reply: reqwest::Response,
    ) -> Result<(), Fault> {
        if reply.status() != reqwest::StatusCode::PARTIAL_CONTENT {
            self.start_again()?;
        }
        self.receive(http.stream(reply, self.expected_size)).await
    }

    #[cfg(feature = "any-cloud")]
    fn start_again(&self) -> Result<()> {
        let mut received = self.received.lock();
        self.meter.task().rewind(received.size);
        *received = Received::nothing();
        Ok(self.copy.map_or(Ok(()), |copy| copy.set_len(0))?)
    }

    /// Adds `bytes` to what has arrived. It stops as soon as that is longer than expected.
    pub(super) async fn receive(&self, mut bytes: Stream) -> Result<(), Fault> {
        while let Some(chunk) = bytes.next().await? {
            if self.append(&chunk)? > self.expected_size {
                break;
            }
        }
        Ok(())
    }

    /// Returns how many bytes have arrived in all.
    fn append(&self, chunk: &[u8]) -> Result<u64> {
        let mut received = self.received.lock();
        if let Some(copy) = self.copy {
            write_sparsely(copy, chunk, received.size)
                .context("cannot keep the download in a temporary file")
                .hint("set TMPDIR to a folder with room for the largest file")?;
        }
        received.hasher.write_all(chunk)?;
        received.size += chunk.len() as u64;
        self.meter.advance(chunk.len() as u64);
        Ok(received.size)
    }

    /// Completes the copy, and returns the digest of all that has arrived.
    pub(crate) fn finish(self) -> Result<Digest> {
        let received = self.received.into_inner();
        // The file is still too short if it ends in a hole.
        self.copy.map(|copy| copy.set_len(received.size)).transpose()?;
        Ok(received.hasher.digest())
    }
}

fn write_sparsely(file: &File, bytes: &[u8], start: u64) -> io::Result<()> {
    let offsets = (start..).step_by(ZEROS.len());
    for (piece, offset) in bytes.chunks(ZEROS.len()).zip(offsets) {
        if *piece != ZEROS[..piece.len()] {
            file.write_all_at(piece, offset)?;
        }
    }
    Ok(())
}
