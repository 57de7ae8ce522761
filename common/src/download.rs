//! Downloads a file, and resumes where a broken connection or a killed run stopped.
//!
//! The caller says how to ask its server for the bytes and how to check them, so packages,
//! releases and the layers of container images all use this one loop.

use std::fs::File;
use std::io::{self, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;
use tokio::io::{AsyncSeekExt, AsyncWriteExt};

use crate::progress::Task;
use crate::retry::Fault;
use crate::transfers::Transfers;

/// How often a file is downloaded before wrong content is blamed on the server.
const TRIES: usize = 3;
const UNWRITABLE: &str = "cannot write the download to the disk";

/// A body, as it arrives.
pub type Chunks = BoxStream<'static, Result<Bytes, Fault>>;

/// A server's answer to a request for a file from some offset on.
pub struct Reply {
    /// Where in the file the chunks start. It is 0 if the server has ignored the offset.
    pub start: u64,
    /// The size of the whole file, if the server says.
    pub size: Option<u64>,
    /// The rest of the file.
    pub chunks: Chunks,
}

/// Where a download shows its progress.
#[derive(Clone, Copy)]
pub enum Bar<'a> {
    /// On a bar that several downloads share.
    Shared(&'a dyn Task),
    /// On a bar of its own, with this label.
    Own(&'a str),
}

/// One file to download.
pub struct Download<'a> {
    /// The run's limits on requests and idle time.
    pub transfers: &'a Transfers,
    /// The file to write, from [`open_locked`]. It may hold what an earlier run downloaded.
    pub file: &'a File,
    /// The expected size, if it is known. A server that sends more is cut off.
    pub size: Option<u64>,
    /// Whether to keep the bytes of an attempt that broke off. That is safe only with a checksum,
    /// as the server's file may change between two attempts.
    pub can_resume: bool,
    /// Where to show progress.
    pub bar: Bar<'a>,
}

impl Download<'_> {
    /// Completes the file, and returns the result of `check`, or `None` if the server lacks the file.
    ///
    /// `request` asks for the file from an offset on. `check` fails if the content is wrong. The
    /// file is then emptied and downloaded again, since a killed run or a proxy may have damaged it.
    pub async fn run<T, Requested, Checked>(
        &self,
        request: impl Fn(u64) -> Requested,
        check: impl Fn() -> Checked,
    ) -> Result<Option<T>>
    where
        Requested: Future<Output = Result<Option<Reply>, Fault>>,
        Checked: Future<Output = Result<T>>,
    {
        let mut tries_left = TRIES;
        while self.complete(&request).await? {
            let error = match check().await {
                Ok(checked) => return Ok(Some(checked)),
                Err(error) => error,
            };
            self.count_as_done(self.length()?, false);
            self.file.set_len(0)?;
            tries_left -= 1;
            if tries_left == 0 {
                return Err(error);
            }
            self.transfers.progress().detail(&format!("{error:#}; downloading it again"));
        }
        Ok(None)
    }

    /// Downloads what the file lacks. Returns false if the server does not have the file.
    async fn complete<Requested>(&self, request: &impl Fn(u64) -> Requested) -> Result<bool>
    where
        Requested: Future<Output = Result<Option<Reply>, Fault>>,
    {
        loop {
            let length_before = self.length()?;
            let attempt = || async {
                let offset = if self.can_resume { self.length()? } else { 0 };
                if self.size.is_some_and(|size| offset >= size && offset > 0) {
                    self.count_as_done(offset, true);
                    return Ok(Some(true));
                }
                let Some(reply) = request(offset).await? else { return Ok(Some(false)) };
                match self.write(reply).await {
                    // An attempt that got further than any before it starts a fresh set of retries.
                    Err(Fault::Temporary { error, .. })
                        if self.can_resume && self.length()? > length_before =>
                    {
                        self.transfers.progress().detail(&format!("{error:#}; resuming"));
                        Ok(None)
                    }
                    written => written.map(|()| Some(true)),
                }
            };
            if let Some(server_has_file) = self.transfers.retry(attempt).await? {
                return Ok(server_has_file);
            }
        }
    }

    /// Writes the reply's chunks to the file. If that fails, the bar goes back to where it was.
    async fn write(&self, Reply { start, size, mut chunks }: Reply) -> Result<(), Fault> {
        let own_task;
        let task = match self.bar {
            Bar::Shared(task) => task,
            Bar::Own(label) => {
                own_task = self.transfers.progress().task(label, size);
                &*own_task
            }
        };
        if start < self.length()? {
            self.file.set_len(start)?;
        }
        let mut file = tokio::fs::File::from_std(self.file.try_clone()?);
        file.seek(SeekFrom::Start(start)).await?;

        let mut length = start;
        task.advance(length);
        let copy = async {
            while self.size.is_none_or(|size| length <= size)
                && let Some(chunk) = chunks.try_next().await?
            {
                file.write_all(&chunk).await.context(UNWRITABLE)?;
                task.advance(chunk.len() as u64);
                length += chunk.len() as u64;
            }
            Ok::<_, Fault>(())
        };
        let copied = copy.await;
        file.flush().await.context(UNWRITABLE)?;
        copied.inspect_err(|_| task.rewind(length))
    }

    /// Adds `bytes` to a shared bar, or takes them off it.
    fn count_as_done(&self, bytes: u64, is_done: bool) {
        match self.bar {
            Bar::Shared(task) if is_done => task.advance(bytes),
            Bar::Shared(task) => task.rewind(bytes),
            Bar::Own(_) => {}
        }
    }

    fn length(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }
}

/// Opens or creates an unfinished file and locks it. It waits while another run holds the lock.
pub fn open_locked(path: &Path) -> io::Result<fs_err::File> {
    loop {
        let file = fs_err::OpenOptions::new().read(true).write(true).create(true).open(path)?;
        file.file().lock()?;
        // The run that held the lock may have finished the file and renamed it.
        let inode = file.metadata()?.ino();
        if path.metadata().is_ok_and(|named| named.ino() == inode) {
            return Ok(file);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;
    use std::sync::{Arc, Mutex};

    use anyhow::{anyhow, ensure};
    use futures_util::{StreamExt, stream};

    use super::*;
    use crate::progress::Silent;

    const CONTENT: &[u8] = b"0123456789";

    /// Downloads `CONTENT` onto `left_over` from a server that has `served` and breaks off after
    /// four bytes. Returns whether that worked, and the offset of each request.
    async fn download(left_over: &[u8], served: &'static [u8]) -> (bool, Vec<u64>) {
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(left_over, 0).unwrap();
        let offsets = Mutex::new(Vec::new());
        let request = |start| {
            offsets.lock().unwrap().push(start);
            let rest = &served[start as usize..];
            let mut chunks = vec![Ok(Bytes::from(&rest[..rest.len().min(4)]))];
            chunks.extend((rest.len() > 4).then(|| Err(Fault::temporary(anyhow!("cut")))));
            async move { Ok(Some(Reply { start, size: None, chunks: stream::iter(chunks).boxed() })) }
        };
        let check = || async {
            let mut bytes = vec![0; file.metadata()?.len() as usize];
            file.read_exact_at(&mut bytes, 0)?;
            ensure!(bytes == CONTENT);
            Ok(())
        };
        let download = Download {
            transfers: &Transfers::with_defaults(Arc::new(Silent)),
            file: &file,
            size: Some(CONTENT.len() as u64),
            can_resume: true,
            bar: Bar::Own(""),
        };
        let has_worked = download.run(request, check).await.is_ok();
        assert_eq!(file.metadata().unwrap().len(), if has_worked { 10 } else { 0 });
        (has_worked, offsets.into_inner().unwrap())
    }

    #[tokio::test]
    async fn only_the_missing_bytes_are_requested() {
        assert_eq!(download(b"", CONTENT).await, (true, vec![0, 4, 8]));
        assert_eq!(download(b"0123456", CONTENT).await, (true, vec![7]));
        assert_eq!(download(CONTENT, CONTENT).await, (true, vec![]));
    }

    #[tokio::test]
    async fn wrong_content_is_downloaded_again_from_the_start() {
        assert_eq!(download(b"XXXXXXX", CONTENT).await, (true, vec![7, 0, 4, 8]));
        assert_eq!(download(b"", b"012345678X").await, (false, [0, 4, 8].repeat(TRIES)));
    }
}
