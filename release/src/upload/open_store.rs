//! Reads and writes single small files at a destination, such as a release's receipts and markers.

use std::path::PathBuf;

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use kbake_common::digest::Digest;
use kbake_common::task::blocking;
use kbake_common::text::single_value;
use kbake_common::transfers::Transfers;
use kbake_common::{fail, privacy};
use serde::{Deserialize, Serialize};

use super::local_files::{self, OutsideLinks};
use super::{Marker, Upload};
use crate::net::Meter;
use crate::store::content::Content;
use crate::store::{Comparison, Destination, Expect, Store};

/// A file, by its path under a destination and its content.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Item {
    /// Its path under the destination.
    pub key: String,
    /// Its length.
    pub size: u64,
    /// Its digest.
    pub digest: Digest,
    /// Whether others could not read the file that was uploaded. A bucket keeps no mode to say so.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub private: bool,
}

/// An open destination.
pub struct OpenStore {
    pub(super) transfers: Transfers,
    pub(super) destination: Destination,
    pub(super) store: Box<dyn Store>,
}

impl OpenStore {
    /// Fails if `destination` cannot be used. A dry run makes no folder.
    pub async fn open(
        transfers: &Transfers,
        destination: &Destination,
        dry_run: bool,
    ) -> Result<Self> {
        let open = async {
            let mut store = destination.connect(transfers).await?;
            // A store may cache that the surveyed keys are absent, so this is one that is never read.
            let keys = [".kbake".to_owned()];
            store.survey(&keys, dry_run).await?;
            anyhow::Ok(store)
        };
        let store = open.await.with_context(|| format!("cannot use {destination}"))?;
        Ok(Self { transfers: transfers.clone(), destination: destination.clone(), store })
    }

    /// The destination that was opened.
    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    /// Reads a file of up to 32 MiB.
    pub async fn read(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let small_file = self.store.read(key).await;
        let small_file =
            small_file.with_context(|| format!("cannot read {}", self.destination.locate(key)))?;
        Ok(small_file.map(|small_file| small_file.bytes.into()))
    }

    /// The text of a pointer, which someone may have saved from an editor.
    pub async fn read_text(&self, key: &str) -> Result<Option<String>> {
        Ok(self.read(key).await?.as_deref().map(single_value))
    }

    /// The first of `items` that is missing or has other content.
    pub async fn first_lacking<'a>(&self, items: &'a [Item]) -> Result<Option<&'a Item>> {
        let looks = stream::iter(items).map(async |item| {
            anyhow::Ok((self.compare(item).await? != Comparison::Same).then_some(item))
        });
        let lacking: Vec<_> = looks.buffered(self.transfers.jobs()).try_collect().await?;
        Ok(lacking.into_iter().flatten().next())
    }

    /// The permissions that the stored `items` have in common. A bucket's files have none of their own.
    pub fn readers_of(&self, items: &[Item]) -> Result<u32> {
        let Some(folder) = self.destination.folder() else { return Ok(privacy::PUBLIC) };
        items.iter().try_fold(privacy::PUBLIC, |mode, item| {
            Ok(mode & privacy::readers(&fs_err::metadata(folder.join(&item.key))?))
        })
    }

    /// Writes `text` to the small file `key`. If that has other text, `may_replace` must accept it.
    ///
    /// In a folder, the file is no more readable than one with `source_mode`.
    pub async fn put(
        &self,
        key: &str,
        text: &str,
        source_mode: u32,
        dry_run: bool,
        may_replace: impl Fn(&str) -> Result<()>,
    ) -> Result<()> {
        let mode = privacy::restrict_mode(0o666, source_mode);
        let content = Content { mutable: true, mode, ..Content::of_bytes(text.to_owned()) };
        let put = async {
            let expect = match self.store.read(key).await? {
                None => Expect::Nothing,
                Some(small_file) if small_file.bytes == text => {
                    return if dry_run { Ok(()) } else { self.store.restrict(key, mode) };
                }
                Some(small_file) => {
                    may_replace(&single_value(&small_file.bytes))?;
                    Expect::Revision(small_file.revision)
                }
            };
            let written = dry_run
                || self.store.write(key, &content, expect, &Meter::silent()).await?
                || self.store.compare(key, &content).await? == Comparison::Same;
            if !written {
                fail!("another job wrote to it at the same time"; "run again");
            }
            Ok(())
        };
        put.await.with_context(|| format!("cannot write {}", self.destination.locate(key)))
    }

    /// Moves a marker as an upload would.
    pub async fn mark(&self, marker: &Marker, rollback: bool, dry_run: bool) -> Result<()> {
        let moved = marker.advance(&*self.store, rollback, dry_run).await;
        moved.map(drop).with_context(|| format!("at {}", self.destination))
    }

    /// Lists what an upload of `paths` would store here, without the checksum files. Nothing is sent.
    ///
    /// Also returns the permissions that the files have in common.
    pub async fn inventory(&self, paths: &[PathBuf]) -> Result<(Vec<Item>, u32)> {
        let upload = Upload::new(paths.to_vec(), self.destination.clone());
        let transfers = self.transfers.clone();
        blocking(move || {
            let mut items = Vec::new();
            let mut mode = privacy::PUBLIC;
            for source in local_files::gather(&upload, OutsideLinks::Refuse, transfers.progress())?
            {
                let (digest, size) = Digest::of_file(&source.path)?;
                let readers =
                    source.folder_mode & privacy::readers(&fs_err::metadata(&source.path)?);
                mode &= readers;
                items.push(Item {
                    key: source.key,
                    size,
                    digest,
                    private: privacy::is_private(readers),
                });
            }
            Ok((items, mode))
        })
        .await
    }
}
