//! A destination that is open for single looks and small writes, as receipts and pointers need.

use std::path::PathBuf;

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use kbake_common::digest::Digest;
use kbake_common::fail;
use kbake_common::task::blocking;
use serde::{Deserialize, Serialize};

use super::content::Content;
use super::destination::Place;
use super::store::{Expect, Folder, Standing, Store};
use super::{Destination, Marker, Upload, sources};
use crate::net::{Link, Meter};

/// A file, by its path under a destination and its content.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Item {
    /// Its path under the destination.
    pub key: String,
    /// Its length.
    pub size: u64,
    /// Its digest.
    pub digest: Digest,
}

/// An open destination.
pub struct Shelf {
    link: Link,
    destination: Destination,
    store: AnyStore,
}

#[cfg_attr(feature = "aws", expect(clippy::large_enum_variant, reason = "a run has one or two"))]
enum AnyStore {
    Folder(Folder),
    #[cfg(feature = "aws")]
    S3(super::store::S3),
}

/// Evaluates `$body` with the store of whichever kind, as [`Store`] cannot be a trait object.
macro_rules! with_store {
    ($any:expr, $store:ident => $body:expr) => {
        match $any {
            AnyStore::Folder($store) => $body,
            #[cfg(feature = "aws")]
            AnyStore::S3($store) => $body,
        }
    };
}

impl Shelf {
    /// Fails if `destination` cannot be used. A dry run makes no folder.
    pub async fn open(link: &Link, destination: &Destination, dry_run: bool) -> Result<Self> {
        let open = async {
            let mut store = match destination.place() {
                Place::Folder(path) => AnyStore::Folder(Folder::new(path)),
                #[cfg(feature = "aws")]
                Place::S3 { bucket, prefix } => {
                    AnyStore::S3(super::store::S3::connect(link, bucket, prefix).await?)
                }
            };
            // A key that is never read, since a store may remember that it was absent.
            let keys = [".kbake".to_owned()];
            with_store!(&mut store, store => store.survey(&keys, dry_run).await?);
            anyhow::Ok(Self { link: link.clone(), destination: destination.clone(), store })
        };
        open.await.with_context(|| format!("cannot use {destination}"))
    }

    /// Where it is.
    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    /// Reads a file of up to a mebibyte.
    pub async fn read(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let note = with_store!(&self.store, store => store.read(key).await);
        let note = note.with_context(|| format!("cannot read {}", self.destination.locate(key)))?;
        Ok(note.map(|note| note.bytes.into()))
    }

    /// The first of `items` that is missing or has other content.
    pub async fn first_lacking<'a>(&self, items: &'a [Item]) -> Result<Option<&'a Item>> {
        let looks = stream::iter(items).map(async |item| {
            // A comparison needs only the size and the digest.
            let content = Content { size: item.size, digest: item.digest, ..Content::of_bytes("") };
            let found = with_store!(&self.store, store => store.compare(&item.key, &content).await);
            let failed = || format!("cannot look at {}", self.destination.locate(&item.key));
            anyhow::Ok((found.with_context(failed)? != Standing::Same).then_some(item))
        });
        let lacking: Vec<_> = looks.buffered(self.link.jobs()).try_collect().await?;
        Ok(lacking.into_iter().flatten().next())
    }

    /// Makes a small file say `text`, if `may_replace` accepts what it says now.
    pub async fn put(
        &self,
        key: &str,
        text: &str,
        dry_run: bool,
        may_replace: impl Fn(&str) -> Result<()>,
    ) -> Result<()> {
        let content = Content { mutable: true, ..Content::of_bytes(text.to_owned()) };
        let put = async {
            let expect = match with_store!(&self.store, store => store.read(key).await?) {
                None => Expect::Nothing,
                Some(note) if note.bytes == text => return Ok(()),
                Some(note) => {
                    may_replace(&String::from_utf8_lossy(&note.bytes))?;
                    Expect::Revision(note.revision)
                }
            };
            let written = dry_run
                || with_store!(&self.store, store => {
                    store.write(key, &content, expect, &Meter::silent()).await?
                        || store.compare(key, &content).await? == Standing::Same
                });
            if !written {
                fail!("another job wrote to it at the same time"; "run again");
            }
            Ok(())
        };
        put.await.with_context(|| format!("cannot write {}", self.destination.locate(key)))
    }

    /// Moves a marker as an upload would.
    pub async fn mark(&self, marker: &Marker, rollback: bool, dry_run: bool) -> Result<()> {
        let moved =
            with_store!(&self.store, store => marker.advance(store, rollback, dry_run).await);
        moved.map(drop).with_context(|| format!("at {}", self.destination))
    }

    /// What an upload of `paths` would store here, checksum files aside. Nothing is sent.
    pub async fn inventory(&self, paths: &[PathBuf]) -> Result<Vec<Item>> {
        let upload = Upload::new(paths.to_vec(), self.destination.clone());
        blocking(move || {
            let item = |source: sources::Source| {
                let (digest, size) = Digest::of_file(&source.path)?;
                Ok(Item { key: source.key, size, digest })
            };
            sources::gather(&upload)?.into_iter().map(item).collect()
        })
        .await
    }
}
