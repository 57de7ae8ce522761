//! Copies files with their checksums from one destination to another.
//!
//! A store needs the checksum of each part before an upload starts, and no byte should arrive that
//! has not been checked. So a bucket's file passes through a temporary file, and never through memory.

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use kbake_common::digest::Digest;
use kbake_common::scratch::Scratch;
use kbake_common::size::MIB;
use kbake_common::task::blocking;
use kbake_common::{fail, privacy};

use super::{Item, OpenStore, checksum};
use crate::net::Meter;
use crate::setting_names::FORCE;
use crate::store::content::Content;
use crate::store::{Comparison, Expect};

/// Larger files are copied one at a time, so that the temporary folder needs room for only one.
const LARGE: u64 = 32 * MIB;

/// How to treat what a destination holds already.
#[derive(Debug, Clone, Copy)]
pub struct CopyOptions {
    /// Reads the stored files back, and replaces those that have other content.
    pub force: bool,
    /// Compares, and writes nothing.
    pub dry_run: bool,
}

impl OpenStore {
    /// Copies those of `items` that are not here from `source`, and returns how many those were.
    ///
    /// A file whose bytes lack the item's digest is not stored, and fails the copy.
    pub async fn copy_from(
        &self,
        source: &Self,
        items: &[Item],
        options: CopyOptions,
    ) -> Result<usize> {
        let verb = if options.dry_run { "Comparing with" } else { "Copying to" };
        let meter = self.meter(verb, items);
        let (large, small): (Vec<_>, Vec<_>) = items.iter().partition(|item| item.size > LARGE);
        let mut before = Vec::new();
        for (items, at_once) in [(small, self.transfers.jobs()), (large, 1)] {
            let copies = stream::iter(items).map(|item| self.copy(source, item, options, &meter));
            before.extend(copies.buffer_unordered(at_once).try_collect::<Vec<_>>().await?);
        }
        Ok(before.iter().filter(|found| **found != Comparison::Same).count())
    }

    /// Stores `bytes` under `key`, with a checksum.
    ///
    /// In a folder, the file is no more readable than one with `source_mode`.
    pub async fn store_bytes(
        &self,
        key: &str,
        bytes: &[u8],
        source_mode: u32,
        options: CopyOptions,
    ) -> Result<()> {
        let mode = privacy::restrict_mode(0o666, source_mode);
        let content = Content { mode, ..Content::of_bytes(bytes.to_vec()) };
        let found = self.store.compare(key, &content).await?;
        self.check_replaceable(key, found, options)?;
        if !options.dry_run {
            self.write_unless_same(key, &content, found, &Meter::silent()).await?;
            self.write_checksum(key, content.digest, None, mode).await?;
        }
        Ok(())
    }

    /// Returns what was here before.
    async fn copy(
        &self,
        source: &Self,
        item: &Item,
        options: CopyOptions,
        meter: &Meter,
    ) -> Result<Comparison> {
        let mut found = self.compare(item).await?;
        // The digest that a bucket has noted stays the same when the bytes are damaged.
        if found == Comparison::Same && options.force && self.destination.folder().is_none() {
            found = self.receive(item, None, &Meter::silent()).await?;
        }
        if found == Comparison::Same {
            meter.advance(item.size);
        } else if options.dry_run {
            source.require_same(item, source.compare(item).await?)?;
            self.check_replaceable(&item.key, found, options)?;
            meter.advance(item.size);
        } else {
            let content = source.checked_content(item).await?;
            self.check_replaceable(&item.key, found, options)?;
            self.write_unless_same(&item.key, &content, found, meter).await?;
        }
        if !options.dry_run {
            // A killed run may have stored the file and not its checksum.
            let mode = self.readers_of(std::slice::from_ref(item))?;
            self.write_checksum(&item.key, item.digest, Some(source), mode).await?;
        }
        Ok(found)
    }

    /// The bytes of `item` in a local file, once they are known to have its digest.
    async fn checked_content(&self, item: &Item) -> Result<Content> {
        let content = match self.destination.folder() {
            Some(folder) => {
                let path = folder.join(&item.key);
                if !path.is_file() {
                    self.require_same(item, Comparison::Absent)?;
                }
                let folder_mode = privacy::readers_below(folder, &path);
                let content = blocking(move || Content::of_file(&path)).await?;
                Content { mode: content.mode & folder_mode, ..content }
            }
            None => {
                let file = Scratch::unnamed_file()?;
                if item.size > LARGE {
                    self.download(item, &file).await?;
                } else {
                    let found = self.receive(item, Some(&file), &Meter::silent()).await?;
                    self.require_same(item, found)?;
                }
                // An object has no mode, so that of the temporary file must not count.
                let mode = privacy::restrict_mode(0o666, self.mode_for_copy(item)?);
                Content { mode, ..blocking(move || Content::of_open(file)).await? }
            }
        };
        if content.digest != item.digest {
            self.require_same(item, Comparison::Different)?;
        }
        Ok(content)
    }

    fn check_replaceable(&self, key: &str, found: Comparison, options: CopyOptions) -> Result<()> {
        if found == Comparison::Different && !options.force {
            fail!("{} is already there with other content", self.destination.locate(key);
                "{FORCE} replaces it");
        }
        Ok(())
    }

    async fn write_unless_same(
        &self,
        key: &str,
        content: &Content,
        found: Comparison,
        meter: &Meter,
    ) -> Result<()> {
        let expect = match found {
            Comparison::Same => return Ok(()),
            Comparison::Absent => Expect::Nothing,
            Comparison::Different => Expect::Any,
        };
        let write = async {
            // The write that came first may be this run's own, whose reply was lost.
            if !self.store.write(key, content, expect, meter).await?
                && self.store.compare(key, content).await? != Comparison::Same
            {
                fail!("the store dropped the upload, or another job came between"; "run again");
            }
            Ok(())
        };
        write.await.with_context(|| format!("cannot write {}", self.destination.locate(key)))
    }

    /// Gives `key` its checksum file, unless it has one with `digest`. That of `source` is taken if
    /// it is right, since a user's own checksum file can be in another format than kbake's.
    async fn write_checksum(
        &self,
        key: &str,
        digest: Digest,
        source: Option<&Self>,
        mode: u32,
    ) -> Result<()> {
        let Some(checksum_key) = checksum::key_for(key) else { return Ok(()) };
        let is_right = |bytes: &Vec<u8>| checksum::parse(bytes, key) == Some(digest);
        let found = match self.read(&checksum_key).await? {
            Some(bytes) if is_right(&bytes) => return Ok(()),
            Some(_) => Comparison::Different,
            None => Comparison::Absent,
        };
        let original = match source {
            Some(source) => source.read(&checksum_key).await?.filter(is_right),
            None => None,
        };
        let bytes = original.unwrap_or_else(|| checksum::render(digest).into());
        // A short secret can be guessed from its digest, so the checksum is as private as the file.
        let mode = privacy::restrict_mode(0o666, mode);
        let content = Content { mode, ..Content::of_bytes(bytes) };
        self.write_unless_same(&checksum_key, &content, found, &Meter::silent()).await
    }
}
