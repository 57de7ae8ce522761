//! One file's way to the store: hash it, look at what is there, send it, then send its checksum.

use anyhow::{Context, Result};
use kbake_common::fail;
use kbake_common::size::GIB;
use kbake_common::task::cores;
use tokio::sync::{Mutex, Semaphore};
use tokio::task::{JoinHandle, spawn_blocking};

use super::sources::Source;
use super::{Sent, Status, Upload, checksum};
use crate::net::{Link, Meter};
use crate::setting_names::FORCE;
use crate::store::content::Content;
use crate::store::{Comparison, Expect, Store};

/// The bar stands still for a second or more, so the user is told why.
const SLOW_TO_HASH: u64 = GIB;

/// The hashing of the file with this key, under way.
pub(super) struct Hasher(String, JoinHandle<Result<Content>>);

impl Hasher {
    pub(super) fn new(source: &Source) -> Self {
        let path = source.path.clone();
        Self(source.key.clone(), spawn_blocking(move || Content::of_file(&path)))
    }
}

pub(super) struct Sender<'a> {
    link: &'a Link,
    upload: &'a Upload,
    store: &'a dyn Store,
    meter: Meter,
    /// Hashing every file at once would leave the network idle until all are done.
    hashers: Semaphore,
    /// Begun before the store had answered anything.
    head_start: Mutex<Option<Hasher>>,
}

impl<'a> Sender<'a> {
    pub(super) fn new(
        link: &'a Link,
        upload: &'a Upload,
        store: &'a dyn Store,
        sources: &[Source],
        head_start: Option<Hasher>,
    ) -> Self {
        let verb = if upload.dry_run { "Comparing with" } else { "Uploading to" };
        let total = sources.iter().map(|source| source.size).sum();
        let meter = Meter::new(link.progress(), &format!("{verb} {}", upload.destination), total);
        Self {
            link,
            upload,
            store,
            meter,
            hashers: Semaphore::new(cores()),
            head_start: head_start.into(),
        }
    }

    pub(super) async fn send(&self, source: &Source) -> Sent {
        let mut digest = None;
        let result = async {
            let content = self.hash(source).await?;
            digest = Some(content.digest);
            self.place(source, &content).await
        };
        let result =
            result.await.with_context(|| format!("cannot upload {}", source.path.display()));
        Sent { key: source.key.clone(), size: source.size, digest, status: Status::of(result) }
    }

    async fn hash(&self, source: &Source) -> Result<Content> {
        let _hasher = self.hashers.acquire().await?;
        let label = format!("Hashing {}", source.key);
        let _task = (source.size > SLOW_TO_HASH).then(|| self.link.progress().task(&label, None));
        let begun = self.head_start.lock().await.take_if(|it| it.0 == source.key);
        let content = begun.unwrap_or_else(|| Hasher::new(source)).1.await??;
        if let Some((_, given)) = source.checksum
            && given != content.digest
        {
            fail!("its digest is {}, and its {} file says {}",
                content.digest.hex(), checksum::SUFFIX, given.hex();
                "one of the two is stale or damaged: build or download them again");
        }
        Ok(content)
    }

    async fn place(&self, source: &Source, content: &Content) -> Result<Status> {
        let Upload { force, dry_run, .. } = *self.upload;
        let file = self.store.compare(&source.key, content).await?;
        let mut writes = vec![(source.key.clone(), content.clone(), file, &self.meter)];

        let silent = Meter::silent();
        if let Some(key) = source.checksum_key() {
            let comparison = match self.store.read(&key).await? {
                None => Comparison::Absent,
                // Another tool's spelling of the same digest is as good as ours.
                Some(small_file)
                    if checksum::parse(&small_file.bytes, &source.key) == Some(content.digest) =>
                {
                    Comparison::Same
                }
                Some(_) => Comparison::Different,
            };
            let text = match &source.checksum {
                Some((given, _)) => given.clone(),
                None => checksum::render(content.digest).into(),
            };
            writes.push((key, Content::of_bytes(text), comparison, &silent));
        }

        writes.retain(|&(_, _, comparison, _)| comparison != Comparison::Same);
        let clash =
            writes.iter().find(|&&(_, _, comparison, _)| comparison == Comparison::Different);
        if let (Some((key, ..)), false) = (clash, force) {
            fail!("{key} is already there with other content"; "{FORCE} replaces it");
        }
        if file == Comparison::Same || dry_run {
            self.meter.advance(content.size);
        }
        if writes.is_empty() {
            return Ok(Status::Present);
        }
        if !dry_run {
            // In this order, so that a checksum vouches only for a file that has arrived.
            for (key, content, comparison, meter) in &writes {
                let expect =
                    if *comparison == Comparison::Absent { Expect::Nothing } else { Expect::Any };
                self.write(key, content, expect, meter).await?;
            }
        }
        Ok(Status::written(clash.is_some(), dry_run))
    }

    async fn write(
        &self,
        key: &str,
        content: &Content,
        expect: Expect,
        meter: &Meter,
    ) -> Result<()> {
        if self.store.write(key, content, expect, meter).await? {
            return Ok(());
        }
        // Whoever came first may be an attempt of our own whose reply was lost.
        match self.store.compare(key, content).await? {
            Comparison::Same => Ok(()),
            Comparison::Different => {
                fail!("{key} holds other content than was sent"; "is another job writing to it?")
            }
            Comparison::Absent => fail!("the store dropped the upload of {key}"; "run again"),
        }
    }
}
