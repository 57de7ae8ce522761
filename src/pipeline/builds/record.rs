//! Reads the `release.json` of any version of kbake.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use kbake_common::error::Advise;
use kbake_release::Item;
use serde::Deserialize;
use serde_json::Value;

use super::inventory::{is_version, split_key, version_of_pointer};
use crate::pipeline::lock::BuildId;
use crate::pipeline::receipt::{Container, NodeImage};
use crate::pipeline::stored;
use crate::pipeline::target::{MachineImage, TargetKind};

pub(super) const RESTORE: &str = "restore it from an intact copy of the build";

#[derive(Deserialize)]
pub(super) struct Record {
    /// The top-level version of Kubernetes.
    pub(super) version: String,
    pub(super) build: BuildId,
    pub(super) images: Vec<NodeImage>,
    pub(super) files: Vec<File>,
    /// `release.lock` and `release.md`. kbake 0.1.0 and 0.2.0 listed neither.
    #[serde(default)]
    pub(super) documents: Vec<Item>,
    pub(super) containers: Vec<Container>,
    markers: Vec<Marker>,
    /// The remaining keys, among which are the lists of machine images.
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
pub(super) struct File {
    pub(super) job: String,
    #[serde(flatten)]
    pub(super) item: Item,
}

#[derive(Deserialize)]
struct Marker {
    key: String,
    text: String,
}

impl Record {
    /// Parses the file at `location`, which lies in a folder of the build `id`.
    pub(super) fn parse(bytes: &[u8], location: &str, id: BuildId) -> Result<Self> {
        let record: Self = stored::parse(bytes, location, RESTORE)?;
        record.validate(id).with_context(|| format!("cannot use {location}")).hint(RESTORE)?;
        Ok(record)
    }

    /// A promotion writes to the keys that the record lists, so none may lead out of the build.
    fn validate(&self, id: BuildId) -> Result<()> {
        // A signature holds for an old build under a new build's name too.
        ensure!(self.build == id, "it describes another build, {}", self.build);
        ensure!(is_version(&self.version), "{:?} is not a version of Kubernetes", self.version);
        self.items().chain(&self.documents).try_for_each(|item| check_inside(item, id))
    }

    /// The folder that has the receipts and the first copy of `release.json`.
    pub(super) fn folder(&self) -> String {
        format!("{}/{}", self.version, self.build)
    }

    pub(super) fn items(&self) -> impl Iterator<Item = &Item> {
        self.files.iter().map(|file| &file.item)
    }

    /// The versions that have a `build.txt` and a copy of `release.json`, the top-level one first.
    pub(super) fn versions(&self) -> Vec<&str> {
        let with_pointer = self.markers.iter().filter_map(|it| version_of_pointer(&it.key));
        let others = with_pointer.filter(|version| *version != self.version);
        [&*self.version].into_iter().chain(others).collect()
    }

    /// Every `VERSION/BUILD` that has a file. In kbake 0.1.0, an image's version had no `build.txt`.
    pub(super) fn folders(&self) -> BTreeSet<String> {
        let of_files = self.items().filter_map(|item| Some(split_key(&item.key)?.0));
        of_files.chain(self.versions()).map(|version| format!("{version}/{}", self.build)).collect()
    }

    /// The version that each marker such as `stable.txt` holds, by its key.
    pub(super) fn markers(&self) -> BTreeMap<String, String> {
        let named = self.markers.iter().filter(|it| version_of_pointer(&it.key).is_none());
        named.map(|marker| (marker.key.clone(), marker.text.clone())).collect()
    }

    /// The machine images, by the key of each cloud that has any.
    pub(super) fn machine_images(
        &self,
        clouds: &[TargetKind],
    ) -> Result<BTreeMap<String, Vec<MachineImage>>> {
        let mut all = BTreeMap::new();
        for TargetKind { key, .. } in clouds {
            let Some(listed) = self.others.get(*key) else { continue };
            let images = Vec::<MachineImage>::deserialize(listed)
                .with_context(|| format!("the list `{key}` in release.json is damaged"))?;
            all.extend((!images.is_empty()).then(|| ((*key).to_owned(), images)));
        }
        Ok(all)
    }
}

/// Fails unless `item` lies in a folder of the build `id`.
pub(super) fn check_inside(item: &Item, id: BuildId) -> Result<()> {
    let is_in_folder = split_key(&item.key).is_some_and(|(_, build, _)| build == id);
    ensure!(is_in_folder && item.has_plain_key(), "it lists {:?}, outside its build", item.key);
    Ok(())
}
