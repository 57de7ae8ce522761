//! Files that go to the destinations as the lock pins them: the user's own, or rendered addons.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use kbake_common::reject;
use kbake_common::size::MIB;
use kbake_release::Item;

use super::Pinning;
use crate::commands::release::lock::follow;
use crate::commands::release::plan::Plan;

/// More than a receipt spends on a file, beside its name.
const RECEIPT_ENTRY: usize = 256;

pub(in crate::commands::release) struct Bundle {
    pub(super) paths: Vec<PathBuf>,
    /// Below the build's folder.
    pub(super) folder: String,
}

impl Bundle {
    pub(super) async fn pin(&self, id: &str, pinning: &mut Pinning<'_>) -> Result<()> {
        // Only a folder can lie inside the sources, which is refused.
        let shelves = pinning.place.shelves.iter();
        let shelf = shelves.min_by_key(|shelf| shelf.destination().folder().is_none());
        let items = shelf.expect("a destination is required").inventory(&self.paths).await?;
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

    pub(super) async fn send(&self, id: &str, plan: &Plan) -> Result<Vec<Item>> {
        let folder = format!("{}/{}", plan.folder(), self.folder);
        let items = plan.place.send(&self.paths, &folder, plan.place.force).await?;
        // No receipt is to vouch for a file that changed after the plan.
        let sent = items.iter().map(|item| (item.key[folder.len() + 1..].to_owned(), item.digest));
        follow(&plan.lock.pins.files[id], &sent.collect())?;
        Ok(items)
    }
}
