//! Files that go to the destinations as the lock pins them: the user's own, or rendered addons.

use std::path::PathBuf;

use anyhow::Result;
use kbake_common::reject;
use kbake_release::Item;

use super::pinning::Pinning;
use crate::pipeline::build::Build;
use crate::pipeline::lock::{self, UPDATE_HINT, require_unchanged};

/// A receipt can list this many files, even with the longest names that S3 takes.
const MOST_FILES: usize = 20_000;

pub(super) struct FileSet {
    pub(super) paths: Vec<PathBuf>,
    /// Where the files go, relative to the build's folder.
    pub(super) folder: String,
}

impl FileSet {
    pub(super) async fn pin(&self, id: &str, pinning: &mut Pinning<'_>) -> Result<()> {
        // Prefer a destination that is a folder, since the inventory refuses one inside the sources.
        let stores = pinning.context.stores.iter();
        let store = stores.min_by_key(|store| store.destination().folder().is_none());
        let (items, mode) =
            store.expect("a destination is required").inventory(&self.paths).await?;
        pinning.readers &= mode;
        if items.len() > MOST_FILES {
            reject!("{} files pass the limit of {MOST_FILES} in one job", items.len(); "pack some of them into a tarball");
        }
        pinning.pin_files(id, items.into_iter().map(|item| (item.key, item.digest)).collect())
    }

    /// Sends the files into the build's folder for this `version` of Kubernetes.
    pub(super) async fn send(&self, version: &str, id: &str, build: &Build) -> Result<Vec<Item>> {
        let folder = format!("{version}/{}/{}", build.id(), self.folder);
        let pins = &build.lock.pins.files[id];
        let is_pinned = |key: &str, digest| {
            if pins.get(key) != Some(&digest) {
                reject!("{key} changed since {} was written", lock::FILE; "{UPDATE_HINT}");
            }
            Ok(())
        };
        let items =
            build.context.send(&self.paths, &folder, build.context.force, &is_pinned).await?;
        // Fail if a pinned file has been deleted since the plan, so that no receipt is written.
        let sent = items.iter().map(|item| (item.key[folder.len() + 1..].to_owned(), item.digest));
        require_unchanged(pins, &sent.collect())?;
        Ok(items)
    }
}
