//! Bytes on their way: streamed in bounded memory, checked, and counted for the progress bar.

use std::fs::File;
use std::io::{self, Write};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use kbake_common::digest::{Digest, Hashing};
use kbake_common::progress::{Progress, Silent, Task};
use kbake_common::retry::Fault;

use super::reader::Reader;

/// A body of known size.
pub(crate) struct Stream {
    size: u64,
    chunks: BoxStream<'static, Result<Bytes, Fault>>,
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

    /// This body, and then `next`.
    #[cfg(feature = "gce")]
    pub(crate) fn then(self, next: Self) -> Self {
        Self::new(self.size + next.size, self.chunks.chain(next.chunks))
    }

    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    pub(crate) async fn next(&mut self) -> Result<Option<Bytes>, Fault> {
        self.chunks.try_next().await
    }

    /// Fails with `mismatch` in place of the last chunk, so that wrong content never arrives whole.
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

    /// Adds what passes to `tally`.
    pub(crate) fn counted(self, tally: &Tally) -> Self {
        // A connection can outlive its attempt, and must not count after it.
        let count = Arc::downgrade(&tally.0);
        let chunks = self.chunks.inspect_ok(move |chunk| {
            count.upgrade().inspect(|count| count.add(chunk.len() as u64));
        });
        Self::new(self.size, chunks)
    }

    /// Hands the bytes to the HTTP client, and keeps an eye on them.
    pub(super) fn watched(self) -> (reqwest::Body, Arc<Watch>) {
        let watch = Arc::new(Watch::default());
        let shared = watch.clone();
        let chunks = self.chunks.map(move |chunk| match chunk {
            Ok(chunk) => {
                shared.sent.fetch_add(chunk.len() as u64, Relaxed);
                Ok(chunk)
            }
            Err(fault) => {
                *shared.fault.lock().expect("no holder panics") = Some(fault);
                Err(io::Error::other("the body failed"))
            }
        });
        (reqwest::Body::wrap_stream(chunks), watch)
    }
}

/// How a request's body is doing.
#[derive(Default)]
pub(super) struct Watch {
    sent: AtomicU64,
    fault: Mutex<Option<Fault>>,
}

impl Watch {
    pub(super) fn sent(&self) -> u64 {
        self.sent.load(Relaxed)
    }

    /// Why the body's source failed, which the HTTP client would blame on the network.
    pub(super) fn fault(&self) -> Option<Fault> {
        self.fault.lock().expect("no holder panics").take()
    }
}

/// A progress bar that parallel transfers share.
#[derive(Clone)]
pub(crate) struct Meter(Arc<dyn Task>);

impl Meter {
    pub(crate) fn new(progress: &dyn Progress, label: &str, bytes: u64) -> Self {
        Self(progress.task(label, Some(bytes)).into())
    }

    /// For what is too small to be part of any total.
    pub(crate) fn silent() -> Self {
        Self(Arc::new(Silent))
    }

    /// Counts bytes as done for good.
    pub(crate) fn advance(&self, bytes: u64) {
        self.0.advance(bytes);
    }

    pub(crate) fn tally(&self) -> Tally {
        Tally(Arc::new(Count { meter: self.clone(), bytes: AtomicU64::new(0) }))
    }
}

/// What an attempt under way has moved. The [`Meter`] takes it back when the attempt ends.
pub(crate) struct Tally(Arc<Count>);

impl Tally {
    pub(crate) fn add(&self, bytes: u64) {
        self.0.add(bytes);
    }
}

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
