//! Request and reply bodies, which are streamed, checked against a digest and counted for progress.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use kbake_common::digest::{Digest, Hashing};
use kbake_common::download::Chunks;
use kbake_common::progress::{Progress, Silent, Task};
use kbake_common::retry::Fault;
use parking_lot::Mutex;

use super::reader::Reader;

/// A body of known size.
pub(crate) struct Stream {
    size: u64,
    chunks: Chunks,
}

impl Stream {
    pub(super) fn new(
        size: u64,
        chunks: impl futures_util::Stream<Item = Result<Bytes, Fault>> + Send + 'static,
    ) -> Self {
        Self { size, chunks: chunks.boxed() }
    }

    #[cfg(feature = "any-cloud")]
    pub(crate) fn of(bytes: Bytes) -> Self {
        Self::new(bytes.len() as u64, stream::iter([Ok(bytes)]))
    }

    /// The `size` bytes of `file` from `start` on.
    pub(crate) fn of_file(file: Arc<File>, start: u64, size: u64) -> Self {
        let reader = Reader::new(file, start..start + size);
        let chunks = stream::try_unfold(reader, |mut reader| async move {
            Ok(reader.next().await?.map(|chunk| (chunk, reader)))
        });
        Self::new(size, chunks)
    }

    /// This body followed by `next`.
    #[cfg(feature = "gce")]
    pub(crate) fn then(self, next: Self) -> Self {
        Self::new(self.size + next.size, self.chunks.chain(next.chunks))
    }

    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    pub(crate) fn into_chunks(self) -> Chunks {
        self.chunks
    }

    pub(crate) async fn next(&mut self) -> Result<Option<Bytes>, Fault> {
        self.chunks.try_next().await
    }

    /// Checks the body against `digest`. If it differs, the last chunk is replaced by the fault from
    /// `mismatch`, so that the receiver never gets a complete body with wrong content.
    pub(crate) fn checked(
        self,
        digest: Digest,
        mismatch: impl FnOnce() -> Fault + Send + 'static,
    ) -> Self {
        let size = self.size;
        let start = (self, Hashing::new(io::sink()), 0, mismatch);
        let chunks =
            stream::try_unfold(start, move |(mut inner, mut hash, seen, mismatch)| async move {
                let Some(chunk) = inner.next().await? else {
                    return if seen == size { Ok(None) } else { Err(mismatch()) };
                };
                hash.write_all(&chunk)?;
                let seen = seen + chunk.len() as u64;
                if seen >= size && hash.digest() != digest {
                    return Err(mismatch());
                }
                Ok(Some((chunk, (inner, hash, seen, mismatch))))
            });
        Self::new(size, chunks)
    }

    /// Counts each chunk in `tally` as it passes.
    pub(crate) fn counted(self, tally: &Tally) -> Self {
        // Weak, because a connection can outlive its attempt, and must then stop counting.
        let count = Arc::downgrade(&tally.0);
        let chunks = self.chunks.inspect_ok(move |chunk| {
            count.upgrade().inspect(|count| count.add(chunk.len() as u64));
        });
        Self::new(self.size, chunks)
    }

    /// Turns the stream into a request body, and returns a [`Watch`] on its progress.
    pub(super) fn watched(self) -> (reqwest::Body, Arc<Watch>) {
        let watch = Arc::new(Watch::default());
        let shared = watch.clone();
        let chunks = self.chunks.map(move |chunk| match chunk {
            Ok(chunk) => {
                shared.sent.fetch_add(chunk.len() as u64, Relaxed);
                Ok(chunk)
            }
            Err(fault) => {
                *shared.fault.lock() = Some(fault);
                Err(io::Error::other("the body failed"))
            }
        });
        (reqwest::Body::wrap_stream(chunks), watch)
    }
}

/// How many bytes of a request's body have been sent, and why reading it failed, if it did.
#[derive(Default)]
pub(super) struct Watch {
    sent: AtomicU64,
    fault: Mutex<Option<Fault>>,
}

impl Watch {
    pub(super) fn sent(&self) -> u64 {
        self.sent.load(Relaxed)
    }

    /// The fault from reading the body. The HTTP client would report it as a network error.
    pub(super) fn fault(&self) -> Option<Fault> {
        self.fault.lock().take()
    }
}

/// A progress bar that parallel transfers share.
#[derive(Clone)]
pub(crate) struct Meter(Arc<dyn Task>);

impl Meter {
    pub(crate) fn new(progress: &dyn Progress, label: &str, bytes: u64) -> Self {
        Self(progress.task(label, Some(bytes)).into())
    }

    /// A meter that shows nothing, for small files that no progress bar includes.
    pub(crate) fn silent() -> Self {
        Self(Arc::new(Silent))
    }

    /// Counts `bytes` as done. Unlike those of a [`Tally`], they are never taken back.
    pub(crate) fn advance(&self, bytes: u64) {
        self.0.advance(bytes);
    }

    pub(crate) fn task(&self) -> &dyn Task {
        &*self.0
    }

    pub(crate) fn tally(&self) -> Tally {
        Tally(Arc::new(Count { meter: self.clone(), bytes: AtomicU64::new(0) }))
    }
}

/// Counts the bytes of one attempt on a [`Meter`], and takes them off it again when it is dropped.
pub(crate) struct Tally(Arc<Count>);

struct Count {
    meter: Meter,
    bytes: AtomicU64,
}

impl Count {
    fn add(&self, bytes: u64) {
        self.bytes.fetch_add(bytes, Relaxed);
        self.meter.advance(bytes);
    }
}

impl Drop for Count {
    fn drop(&mut self) {
        self.meter.0.rewind(*self.bytes.get_mut());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many bytes pass a check for "abcd", and whether it ends well.
    async fn passed(chunks: &'static [&'static str]) -> (usize, bool) {
        let chunks = stream::iter(chunks).map(|chunk| Ok(Bytes::from(*chunk)));
        let mismatch = || anyhow::anyhow!("mismatch").into();
        let mut checked = Stream::new(4, chunks).checked(Digest::of("abcd"), mismatch);
        let mut count = 0;
        loop {
            match checked.next().await {
                Ok(Some(chunk)) => count += chunk.len(),
                end => return (count, end.is_ok()),
            }
        }
    }

    #[tokio::test]
    async fn wrong_content_never_passes_whole() {
        assert_eq!(passed(&["ab", "cd"]).await, (4, true));
        assert_eq!(passed(&["aX", "cd"]).await, (2, false));
        assert_eq!(passed(&["ab", "cde"]).await, (2, false));
        assert_eq!(passed(&["ab"]).await, (2, false));
    }
}
