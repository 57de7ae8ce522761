//! The record that `kbake addons --output` keeps in its folder.
//!
//! With it, a later run replaces and removes exactly the files that kbake wrote, and `kbake mirror`
//! knows where the folder's images came from.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use kbake_common::digest::Digest;
use kbake_common::reference::Reference;
use kbake_common::{small_file, stored};
use serde::{Deserialize, Serialize};

/// It has no extension, since `kubectl apply -f FOLDER` would read a hidden `.json` file too.
pub(super) const FILE: &str = ".kbake-addons";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    format: u32,
    /// The files that kbake wrote, by their path in the folder.
    pub(super) files: BTreeMap<String, WrittenFile>,
    /// The manifests that were there before the first record, which kbake 0.1 or 0.2 may have written.
    pub(super) unrecorded: BTreeSet<String>,
    /// The original name of each image that was moved, by its new name.
    pub(super) origins: BTreeMap<Reference, Reference>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct WrittenFile {
    pub(super) digest: Digest,
    pub(super) input: Origin,
}

/// What a file was made from.
#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Origin {
    BuiltIn,
    /// Standard input, or a pipe.
    Stream,
    /// The path is relative to the folder, so that both can move together.
    File(String),
}

impl Record {
    pub(super) fn new(unrecorded: BTreeSet<String>) -> Self {
        Self { format: FORMAT, files: BTreeMap::new(), unrecorded, origins: BTreeMap::new() }
    }

    /// The record in `folder`, if it has one.
    pub(super) fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(FILE);
        if !path.is_file() {
            return Ok(None);
        }
        let remedy = "remove it, and run `kbake addons` again";
        stored::parse(&small_file::read(&path)?, path.display(), FORMAT, remedy).map(Some)
    }
}

/// The original name of each image that `kbake addons` moved in the folders or files at `paths`.
pub(crate) fn recorded_origins(paths: &[PathBuf]) -> Result<BTreeMap<Reference, Reference>> {
    let folders: BTreeSet<_> = paths
        .iter()
        .filter_map(|path| if path.is_file() { path.parent() } else { Some(path) })
        .collect();
    let mut origins = BTreeMap::new();
    for folder in folders {
        origins.extend(Record::read(folder)?.into_iter().flat_map(|record| record.origins));
    }
    Ok(origins)
}
