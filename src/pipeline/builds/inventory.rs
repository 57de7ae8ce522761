//! Finds the builds in a store, and the pointers to them, from the store's listing.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use kbake_common::reject;
use kbake_common::transfers::Transfers;
use kbake_release::{Destination, OpenStore, StoredFile};

use crate::pipeline::build::build_marker;
use crate::pipeline::lock::BuildId;
use crate::pipeline::record;
use crate::pipeline::target::TargetKind;

/// A store whose builds are read.
pub(crate) struct Source {
    pub(super) store: OpenStore,
    pub(super) transfers: Transfers,
    /// Every cloud that a build can have images in.
    pub(super) clouds: &'static [TargetKind],
}

/// What a store holds.
pub(super) struct Inventory {
    /// By id, and so the oldest first.
    pub(super) builds: BTreeMap<String, BuildFiles>,
    /// What each version's `build.txt` names. It is `None` if that holds no build's id.
    pub(super) current: BTreeMap<String, Option<BuildId>>,
}

/// The files of one build, which has a folder under each of its versions of Kubernetes.
pub(super) struct BuildFiles {
    pub(super) id: BuildId,
    pub(super) versions: BTreeSet<String>,
    /// Sorted by key.
    pub(super) files: Vec<StoredFile>,
}

impl Source {
    /// Opens a store that must exist, and writes nothing.
    pub(crate) async fn open(
        destination: &Destination,
        transfers: &Transfers,
        clouds: &'static [TargetKind],
    ) -> Result<Self> {
        if destination.folder().is_some_and(|folder| !folder.is_dir()) {
            reject!("there is no folder {destination}"; "name the `destination` of a release");
        }
        let store = OpenStore::open(transfers, destination, true).await?;
        Ok(Self { store, transfers: transfers.clone(), clouds })
    }

    /// Lists the store. It passes over every file that is not in a folder `VERSION/BUILD`.
    pub(super) async fn inventory(&self) -> Result<Inventory> {
        let (mut builds, mut with_pointer) = (BTreeMap::new(), Vec::new());
        for file in self.store.list("v").await? {
            if let Some((version, id, _)) = split_key(&file.key) {
                let empty = || BuildFiles { id, versions: BTreeSet::new(), files: Vec::new() };
                let build = builds.entry(id.to_string()).or_insert_with(empty);
                build.versions.insert(version.to_owned());
                build.files.push(file);
            } else if is_named_like_a_folder(&file.key) {
                let location = self.store.destination().locate(&file.key);
                let warning = format!("{location} is a link or a file, so no build in it is seen");
                self.transfers.progress().warn(&warning);
            } else {
                with_pointer.extend(version_of_pointer(&file.key).map(str::to_owned));
            }
        }
        let reads = stream::iter(with_pointer).map(async |version| {
            let text = self.store.read_text(&build_marker(&version)).await?;
            anyhow::Ok((version, text.and_then(|text| text.parse().ok())))
        });
        let current = reads.buffer_unordered(self.transfers.jobs()).try_collect().await?;
        Ok(Inventory { builds, current })
    }
}

impl Inventory {
    /// The versions whose current build is `id`.
    pub(super) fn versions_at(&self, id: BuildId) -> impl Iterator<Item = &str> {
        let named = self.current.iter().filter(move |(_, current)| **current == Some(id));
        named.map(|(version, _)| &**version)
    }
}

impl BuildFiles {
    pub(super) fn find(&self, key: &str) -> Option<&StoredFile> {
        self.files.binary_search_by(|file| (*file.key).cmp(key)).ok().map(|at| &self.files[at])
    }

    /// A version whose folder has `release.json`. A build with none is unfinished.
    pub(super) fn version_with_record(&self) -> Option<&str> {
        let mut versions = self.versions.iter().map(String::as_str);
        versions.find(|version| self.find(&self.record_key(version)).is_some())
    }

    /// Whether a job has begun to write the build, and has not stored `release.json` since.
    pub(super) fn has_open_writes(&self) -> bool {
        let record = self.version_with_record().and_then(|it| self.find(&self.record_key(it)));
        let Some(record) = record else { return true };
        // The files beside `release.json` are stored along with it, in any order.
        let is_output =
            |file: &&StoredFile| split_key(&file.key).is_some_and(|it| it.2.contains('/'));
        self.files.iter().filter(is_output).any(|file| file.written > record.written)
    }

    fn record_key(&self, version: &str) -> String {
        format!("{version}/{}/{}", self.id, record::JSON)
    }

    pub(super) fn size(&self) -> u64 {
        // Swift lists a large file with its whole size, and its parts beside it.
        let whole = self.files.iter().filter(|file| !is_part(&file.key));
        whole.map(|file| file.size).sum()
    }

    /// When the last file was written. It is `None` if the store gives no time for some file.
    pub(super) fn last_written(&self) -> Option<Timestamp> {
        let times = self.files.iter().map(|file| file.written);
        times.collect::<Option<Vec<_>>>()?.into_iter().max()
    }
}

/// Splits `VERSION/BUILD/PATH`.
pub(super) fn split_key(key: &str) -> Option<(&str, BuildId, &str)> {
    let (version, rest) = key.split_once('/')?;
    let (text, path) = rest.split_once('/')?;
    let id = text.parse::<BuildId>().ok().filter(|id| id.to_string() == text)?;
    is_version(version).then_some((version, id, path))
}

/// Whether `key` is `VERSION` or `VERSION/BUILD`.
fn is_named_like_a_folder(key: &str) -> bool {
    is_version(key) || split_key(&format!("{key}/")).is_some()
}

/// The version whose `build.txt` has this key.
pub(super) fn version_of_pointer(key: &str) -> Option<&str> {
    let (version, _) = key.split_once('/')?;
    (is_version(version) && key == build_marker(version)).then_some(version)
}

pub(super) fn is_version(text: &str) -> bool {
    text.strip_prefix('v').is_some_and(|numbers| semver::Version::parse(numbers).is_ok())
}

/// Whether `key` is a piece of an upload, which a store keeps beside the file.
pub(super) fn is_part(key: &str) -> bool {
    key.contains(".kbake-parts/") || key.ends_with(".kbake-partial")
}
