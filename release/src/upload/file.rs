//! Uploads one file: hashes it, compares it with the store's, sends it, and then sends its checksum.

use anyhow::{Context, Result};
use kbake_common::digest::Digest;
use kbake_common::size::GIB;
use kbake_common::task::cores;
use kbake_common::transfers::Transfers;
use kbake_common::{fail, privacy};
use tokio::sync::{Mutex, Semaphore};
use tokio::task::{JoinHandle, spawn_blocking};

use super::local_files::LocalFile;
use super::{Sent, Status, Upload, checksum};
use crate::net::Meter;
use crate::setting_names::FORCE;
use crate::store::content::Content;
use crate::store::{Comparison, Expect, Store};

/// Hashing a larger file holds the progress bar up for seconds, so it is shown as a task of its own.
const SLOW_TO_HASH: u64 = GIB;

/// How many times to start a write that the store drops, or that another job gets ahead of.
const ROUNDS: usize = 3;

/// A file's key, and the background task that hashes the file.
pub(super) struct Hasher(String, JoinHandle<Result<Content>>);

impl Hasher {
    pub(super) fn new(source: &LocalFile) -> Self {
        let path = source.path.clone();
        Self(source.key.clone(), spawn_blocking(move || Content::of_file(&path)))
    }
}

pub(super) struct Sender<'a> {
    transfers: &'a Transfers,
    upload: &'a Upload,
    store: &'a dyn Store,
    meter: Meter,
    /// Limits how many files are hashed at once, so that the first ones are ready to send early.
    hashers: Semaphore,
    /// The hashing of the largest file, which starts while the store is still being surveyed.
    head_start: Mutex<Option<Hasher>>,
}

impl<'a> Sender<'a> {
    pub(super) fn new(
        transfers: &'a Transfers,
        upload: &'a Upload,
        store: &'a dyn Store,
        sources: &[LocalFile],
        head_start: Option<Hasher>,
    ) -> Self {
        let verb = if upload.dry_run { "Comparing with" } else { "Uploading to" };
        let total = sources.iter().map(|source| source.size).sum();
        let meter =
            Meter::new(transfers.progress(), &format!("{verb} {}", upload.destination), total);
        Self {
            transfers,
            upload,
            store,
            meter,
            hashers: Semaphore::new(cores()),
            head_start: head_start.into(),
        }
    }

    pub(super) async fn send(
        &self,
        source: &LocalFile,
        check: &(dyn Fn(&str, Digest) -> Result<()> + Sync),
    ) -> Sent {
        let (mut digest, mut private) = (None, false);
        let result = async {
            let content = self.hash(source).await?;
            digest = Some(content.digest);
            private = privacy::is_private(content.mode);
            check(&source.key, content.digest)?;
            self.place(source, &content).await
        };
        let result =
            result.await.with_context(|| format!("cannot upload {}", source.path.display()));
        Sent {
            key: source.key.clone(),
            size: source.size,
            digest,
            private,
            status: Status::of(result),
        }
    }

    async fn hash(&self, source: &LocalFile) -> Result<Content> {
        let _hasher = self.hashers.acquire().await?;
        let label = format!("Hashing {}", source.key);
        let _task =
            (source.size > SLOW_TO_HASH).then(|| self.transfers.progress().task(&label, None));
        let begun = self.head_start.lock().await.take_if(|it| it.0 == source.key);
        let mut content = begun.unwrap_or_else(|| Hasher::new(source)).1.await??;
        content.mode &= source.folder_mode;
        if let Some((_, given)) = source.checksum
            && given != content.digest
        {
            fail!("its digest is {}, and its {} file says {}",
                content.digest.hex(), checksum::SUFFIX, given.hex();
                "one of the two is stale or damaged: build or download them again");
        }
        Ok(content)
    }

    async fn place(&self, source: &LocalFile, content: &Content) -> Result<Status> {
        let Upload { force, dry_run, .. } = *self.upload;
        let file = self.store.compare(&source.key, content).await?;
        let (checksum, _) = self.look_at_checksum(source, content).await?;
        let clash = match (file, checksum) {
            (Comparison::Different, _) => Some(source.key.clone()),
            (_, Comparison::Different) => checksum::key_for(&source.key),
            _ => None,
        };
        if let (Some(key), false) = (&clash, force) {
            fail!("{key} is already there with other content"; "{FORCE} replaces it");
        }
        if file == Comparison::Same || dry_run {
            self.meter.advance(content.size);
        }
        if file == Comparison::Same && !dry_run {
            // The file may have been made private since it was copied.
            source.keys().try_for_each(|key| self.store.restrict(&key, content.mode))?;
        }
        if (file, checksum) == (Comparison::Same, Comparison::Same) {
            return Ok(Status::Present);
        }
        if dry_run {
            return Ok(Status::written(clash.is_some(), true));
        }

        // The file first, so that a checksum vouches only for one that has arrived.
        if file != Comparison::Same {
            let expect = if file == Comparison::Absent { Expect::Nothing } else { Expect::Any };
            self.write(&source.key, content, expect, &self.meter).await?;
        }
        match checksum::key_for(&source.key) {
            Some(key) if clash.is_some() => self.replace_checksum(&key, source, content).await?,
            Some(key) if checksum == Comparison::Absent => {
                let text = checksum_text(source, content);
                self.write(&key, &text, Expect::Nothing, &Meter::silent()).await?;
            }
            _ => {}
        }
        Ok(Status::written(clash.is_some(), false))
    }

    /// Compares the stored checksum with `content`'s, and returns the condition for replacing it.
    async fn look_at_checksum(
        &self,
        source: &LocalFile,
        content: &Content,
    ) -> Result<(Comparison, Expect)> {
        let Some(key) = checksum::key_for(&source.key) else {
            return Ok((Comparison::Same, Expect::Any));
        };
        let Some(stored) = self.store.read(&key).await? else {
            return Ok((Comparison::Absent, Expect::Nothing));
        };
        // The same digest in another tool's format counts as the same.
        let is_same = checksum::parse(&stored.bytes, &source.key) == Some(content.digest);
        let comparison = if is_same { Comparison::Same } else { Comparison::Different };
        Ok((comparison, Expect::Revision(stored.revision)))
    }

    /// Replaces the checksum while another job may be replacing the same file.
    ///
    /// Each job writes only while the stored file is its own and the checksum is as it last read it.
    /// So the checksum that stays is that of the file that stays.
    async fn replace_checksum(
        &self,
        key: &str,
        source: &LocalFile,
        content: &Content,
    ) -> Result<()> {
        let text = checksum_text(source, content);
        for _ in 0..=ROUNDS {
            let (checksum, expect) = self.look_at_checksum(source, content).await?;
            if self.store.compare(&source.key, content).await? != Comparison::Same {
                break;
            }
            if checksum == Comparison::Same {
                return Ok(());
            }
            self.store.write(key, &text, expect, &Meter::silent()).await?;
        }
        fail!("another job has replaced {} at the same time", source.key; "run one at a time")
    }

    async fn write(
        &self,
        key: &str,
        content: &Content,
        expect: Expect,
        meter: &Meter,
    ) -> Result<()> {
        for _ in 0..ROUNDS {
            if self.store.write(key, content, expect.clone(), meter).await? {
                return Ok(());
            }
            // The write that came first may be this run's own, whose reply was lost.
            match self.store.compare(key, content).await? {
                Comparison::Same => return Ok(()),
                Comparison::Different => {
                    fail!("{key} holds other content than was sent"; "is another job writing to it?")
                }
                Comparison::Absent => {
                    self.transfers.progress().detail(&format!("starting {key} again"))
                }
            }
        }
        fail!("the store dropped the upload of {key}"; "run again")
    }
}

fn checksum_text(source: &LocalFile, content: &Content) -> Content {
    let text = match &source.checksum {
        Some((given, _)) => Content::of_bytes(given.clone()),
        None => Content::of_bytes(checksum::render(content.digest)),
    };
    // A short secret can be guessed from its digest, so the checksum is as private as the file.
    Content { mode: content.mode & !0o111, ..text }
}
