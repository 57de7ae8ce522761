//! Works on the files that a destination holds: lists them, reads them back, and removes them.

use std::fs::File;

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use kbake_common::digest::Digest;
use kbake_common::{fail, privacy};

use super::{Item, OpenStore, checksum};
use crate::net::Meter;
use crate::store::content::Content;
use crate::store::destination::is_key;
use crate::store::{Comparison, Download, StoredFile};

impl Item {
    /// A file with these `bytes` that anyone may read.
    pub fn of_bytes(key: String, bytes: impl AsRef<[u8]>) -> Self {
        let bytes = bytes.as_ref();
        Self { key, size: bytes.len() as u64, digest: Digest::of(bytes), private: false }
    }

    /// Whether the key is a relative path that stays inside any destination.
    pub fn has_plain_key(&self) -> bool {
        is_key(&self.key)
    }
}

impl OpenStore {
    /// The files whose keys start with `prefix`, sorted by key.
    pub async fn list(&self, prefix: &str) -> Result<Vec<StoredFile>> {
        let files = self.store.list(prefix).await;
        let mut files = files.with_context(|| format!("cannot list {}", self.destination))?;
        // A bucket allows names such as `a/../b`, which as a key would stand for another object.
        files.retain(|file| is_key(&file.key));
        files.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(files)
    }

    /// The permissions that a copy of `item` may have: in a folder the file's own, and from a bucket
    /// only the owner's if the file was private.
    pub fn mode_for_copy(&self, item: &Item) -> Result<u32> {
        match self.destination.folder() {
            Some(_) => self.readers_of(std::slice::from_ref(item)),
            None => Ok(if item.private { 0o600 } else { privacy::PUBLIC }),
        }
    }

    /// Compares `item` with what is stored. A bucket is asked only for the digest that it has noted.
    pub async fn compare(&self, item: &Item) -> Result<Comparison> {
        // A comparison needs only the size and the digest.
        let content = Content { size: item.size, digest: item.digest, ..Content::of_bytes("") };
        let found = self.store.compare(&item.key, &content).await;
        found.with_context(|| format!("cannot look at {}", self.destination.locate(&item.key)))
    }

    /// Compares each of `items` with the stored bytes themselves, which it reads and does not keep.
    pub async fn read_back(&self, items: &[Item]) -> Vec<Result<Comparison>> {
        let meter = self.meter("Reading", items);
        let reads = stream::iter(items).map(|item| self.receive(item, None, &meter));
        reads.buffered(self.transfers.jobs()).collect().await
    }

    /// Compares the checksum file beside `item` with its digest. A checksum file has none of its own.
    pub async fn compare_checksum(&self, item: &Item) -> Result<Comparison> {
        let Some(key) = checksum::key_for(&item.key) else { return Ok(Comparison::Same) };
        Ok(match self.read(&key).await? {
            None => Comparison::Absent,
            Some(bytes) if checksum::parse(&bytes, &item.key) == Some(item.digest) => {
                Comparison::Same
            }
            Some(_) => Comparison::Different,
        })
    }

    /// Downloads `item` into the empty file `copy`. Fails unless the bytes have its digest.
    pub async fn download(&self, item: &Item, copy: &File) -> Result<()> {
        let meter = self.meter("Downloading from", std::slice::from_ref(item));
        self.require_same(item, self.receive(item, Some(copy), &meter).await?)
    }

    /// Fails unless `item` was `found` to be here as it should be.
    pub fn require_same(&self, item: &Item, found: Comparison) -> Result<()> {
        let fault = match found {
            Comparison::Same => return Ok(()),
            Comparison::Absent => "is missing",
            Comparison::Different => "has changed since it was published",
        };
        fail!("{} {fault}", self.destination.locate(&item.key); "restore it from an intact copy of the build")
    }

    /// Deletes the files `keys`, several at once.
    pub async fn remove(&self, keys: &[&str]) -> Result<()> {
        let removals = stream::iter(keys).map(async |key| {
            let removed = self.store.delete(key).await;
            removed.with_context(|| format!("cannot remove {}", self.destination.locate(key)))
        });
        removals.buffer_unordered(self.transfers.jobs()).try_collect().await
    }

    /// When an unfinished upload under `prefix` that no listing shows was last written to.
    pub async fn last_upload_activity(&self, prefix: &str) -> Result<Option<jiff::Timestamp>> {
        self.store.last_upload_activity(prefix).await
    }

    /// Drops the parts of unfinished uploads under `prefix` that no listing shows, as on S3.
    pub async fn abort_uploads(&self, prefix: &str) -> Result<()> {
        self.store.abort_uploads(prefix).await
    }

    pub(super) fn meter(&self, verb: &str, items: &[Item]) -> Meter {
        let total = items.iter().fold(0, |total, item| item.size.saturating_add(total));
        Meter::new(self.transfers.progress(), &format!("{verb} {}", self.destination), total)
    }

    pub(super) async fn receive(
        &self,
        item: &Item,
        copy: Option<&File>,
        meter: &Meter,
    ) -> Result<Comparison> {
        let download = Download::new(item.size, copy, meter);
        let exists = self.store.download(&item.key, &download).await;
        if !exists.with_context(|| format!("cannot read {}", self.destination.locate(&item.key)))? {
            return Ok(Comparison::Absent);
        }
        Ok(if download.finish()? == item.digest { Comparison::Same } else { Comparison::Different })
    }
}
