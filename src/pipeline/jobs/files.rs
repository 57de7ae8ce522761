//! Files that go to the destinations as the lock pins them: the user's own, or rendered addons.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use kbake_common::reject;
use kbake_common::size::MIB;
use kbake_release::Item;

use super::pinning::Pinning;
use crate::pipeline::build::Build;
use crate::pipeline::lock::follow;

/// More than a receipt spends on a file, beside its name.
const RECEIPT_ENTRY: usize = 256;

pub(super) struct FileSet {
    pub(super) paths: Vec<PathBuf>,
    /// Below the build's folder.
    pub(super) folder: String,
}

impl FileSet {
    pub(super) async fn pin(&self, id: &str, pinning: &mut Pinning<'_>) -> Result<()> {
        // Only a folder can lie inside the sources, which is refused.
        let stores = pinning.context.stores.iter();
        let store = stores.min_by_key(|store| store.destination().folder().is_none());
        let items = store.expect("a destination is required").inventory(&self.paths).await?;
        if items.iter().map(|item| item.key.len() + RECEIPT_ENTRY).sum::<usize>() > MIB as usize {
            reject!("{} files are more than a receipt can list", items.len(); "pack some of them into a tarball");
        }
        let found = BTreeMap::from_iter(items.into_iter().map(|item| (item.key, item.digest)));
        if pinning.update.is_none() {
            follow(pinning.old.files.get(id).unwrap_or(&BTreeMap::new()), &found)?;
        }
        pinning.new.files.insert(id.to_owned(), found);
        Ok(())
    }

    pub(super) async fn send(&self, id: &str, build: &Build) -> Result<Vec<Item>> {
        let folder = format!("{}/{}", build.folder(), self.folder);
        let items = build.context.send(&self.paths, &folder, build.context.force).await?;
        // No receipt is to vouch for a file that changed after the plan.
        let sent = items.iter().map(|item| (item.key[folder.len() + 1..].to_owned(), item.digest));
        follow(&build.lock.pins.files[id], &sent.collect())?;
        Ok(items)
    }
}
