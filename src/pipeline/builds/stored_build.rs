//! One finished build in a store: finds it by name, and checks what describes it.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::oci::Layout;
use kbake_common::{fail, reject};
use kbake_release::signing::PublicKey;
use kbake_release::{Comparison, Item, OpenStore};

use super::inventory::{Source, is_part, is_version, split_key};
use super::placement::{self, Holder, Placement};
use super::record::{RESTORE, Record};
use crate::pipeline::build::build_marker;
use crate::pipeline::lock::{self, BuildId, ReleaseLock};
use crate::pipeline::signatures::{PROVENANCE, SIGNATURE};
use crate::pipeline::{record, stored};

const LIST: &str = "`kbake builds list` shows the store's builds";

pub(crate) struct StoredBuild<'a> {
    pub(super) source: &'a Source,
    pub(super) record: Record,
    /// The bytes of `release.json`, which the signature covers.
    pub(super) record_bytes: Vec<u8>,
}

impl<'a> StoredBuild<'a> {
    /// Opens the build that `name` stands for: an id, `VERSION/ID`, a version or a marker.
    pub(crate) async fn find(source: &'a Source, name: &str) -> Result<Self> {
        let (name, store) = (name.trim().trim_end_matches('/'), source.store.destination());
        let found = if let Some((version, id, _)) = split_key(&format!("{name}/")) {
            Self::open(source, version, id).await?
        } else if let Ok(id) = name.parse::<BuildId>() {
            let inventory = source.inventory().await?;
            let files = inventory.builds.get(&id.to_string());
            match files.and_then(|files| files.version_with_record()) {
                Some(version) => Self::open(source, version, id).await?,
                None => None,
            }
        } else {
            let (version, id) = follow_pointers(source, name).await?;
            Self::open(source, &version, id).await?
        };
        let Some(build) = found else { reject!("{store} has no finished build {name}"; "{LIST}") };
        Ok(build)
    }

    /// Opens every build that a `build.txt` names.
    pub(crate) async fn all_current(source: &'a Source) -> Result<Vec<Self>> {
        let (store, mut builds) = (source.store.destination(), Vec::<Self>::new());
        for (version, id) in source.inventory().await?.current {
            if builds.iter().any(|build| Some(build.record.build) == id) {
                continue;
            }
            let found = match id {
                Some(id) => Self::open(source, &version, id).await?,
                None => None,
            };
            let Some(build) = found else {
                fail!("{} names no finished build", store.locate(&build_marker(&version));
                    "promote one; {LIST}");
            };
            builds.push(build);
        }
        if builds.is_empty() {
            reject!("{store} has no current build"; "name the `destination` of a release");
        }
        Ok(builds)
    }

    /// Reads the build's `release.json`, if the folder of `version` has one.
    pub(super) async fn open(
        source: &'a Source,
        version: &str,
        id: BuildId,
    ) -> Result<Option<Self>> {
        let read = async |version: &str| {
            let key = format!("{version}/{id}/{}", record::JSON);
            let Some(record_bytes) = source.store.read(&key).await? else { return Ok(None) };
            let record =
                Record::parse(&record_bytes, &source.store.destination().locate(&key), id)?;
            anyhow::Ok(Some(Self { source, record, record_bytes }))
        };
        match read(version).await? {
            Some(copy) if copy.record.version != version => read(&copy.record.version).await,
            found => Ok(found),
        }
    }

    pub(crate) fn folder(&self) -> String {
        self.record.folder()
    }

    pub(super) fn store(&self) -> &OpenStore {
        &self.source.store
    }

    pub(super) async fn placement(&self) -> Result<Placement> {
        Placement::read(self.source, &self.record).await
    }

    /// The layout that holds the container images, if `placement` has them in one.
    pub(super) fn archive(&self, placement: &Placement) -> Result<Option<Layout>> {
        if placement.held_by(Holder::Archive).next().is_none() {
            return Ok(None);
        }
        let archive = self.store().destination().join(&self.folder()).join(placement::ARCHIVE);
        let Some(path) = archive.folder().filter(|path| path.is_dir()) else {
            fail!("the build's container images should be in the folder {archive}, and are not";
                "promote the build to a folder again, and carry all of that");
        };
        Layout::open(path).map(Some)
    }

    /// Reads a small file beside `release.json`. Fails if the record lists it with another digest.
    pub(super) async fn document(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let key = format!("{}/{name}", self.folder());
        match self.record.documents.iter().find(|item| item.key == key) {
            Some(item) => self.read_checked(item).await.map(Some),
            None => self.store().read(&key).await,
        }
    }

    /// Reads a file of up to 32 MiB, and fails unless it has the digest of `item`.
    pub(super) async fn read_checked(&self, item: &Item) -> Result<Vec<u8>> {
        let bytes = self.store().read(&item.key).await?;
        let found = match &bytes {
            None => Comparison::Absent,
            Some(bytes) if Digest::of(bytes) == item.digest => Comparison::Same,
            Some(_) => Comparison::Different,
        };
        self.store().require_same(item, found)?;
        Ok(bytes.unwrap_or_default())
    }

    /// Reads `release.lock`. An older record has no digest of it, but the build's id has a short one.
    pub(super) async fn lock(&self) -> Result<ReleaseLock> {
        let location = self.store().destination().join(&self.folder()).locate(lock::FILE);
        let bytes = self.document(lock::FILE).await?;
        let bytes = bytes.with_context(|| format!("{location} is missing")).hint(RESTORE)?;
        let lock: ReleaseLock = stored::parse(&bytes, &location, RESTORE)?;
        if lock.build != self.record.build || lock.check_unedited().is_err() {
            fail!("{location} has changed since it was published"; "{RESTORE}");
        }
        Ok(lock)
    }

    pub(super) async fn is_signed(&self) -> Result<bool> {
        Ok(self.document(SIGNATURE).await?.is_some())
    }

    /// Fails unless `key` has signed `release.json`, and the provenance if there is one.
    pub(super) async fn verify(&self, key: &PublicKey) -> Result<()> {
        let Some(bundle) = self.document(SIGNATURE).await? else {
            fail!("{} is not signed", self.folder();
                "release it with --sign-key, or leave out the key to accept an unsigned build");
        };
        let verified = key.verify_file(&self.record_bytes, &bundle);
        verified.with_context(|| format!("the signature of {} does not hold", self.folder()))?;
        if let Some(bundle) = self.document(PROVENANCE).await? {
            let verified = key.verify_statement(Digest::of(&self.record_bytes), &bundle);
            verified
                .with_context(|| format!("the provenance of {} does not hold", self.folder()))?;
        }
        Ok(())
    }

    /// The keys of all files in the build's folders at `store`.
    pub(super) async fn keys_in(&self, store: &OpenStore) -> Result<BTreeSet<String>> {
        let mut keys = BTreeSet::new();
        for folder in self.record.folders() {
            let files = store.list(&format!("{folder}/")).await?;
            keys.extend(files.into_iter().map(|file| file.key));
        }
        Ok(keys)
    }

    /// Those of `keys` that lie among the manifests and are not the build's. `kubectl apply` on the
    /// folder would take them too. A further file elsewhere, such as a scan's report, does no harm.
    pub(super) fn stray_manifests<'k, 'i>(
        &'i self,
        keys: &'k BTreeSet<String>,
        site_manifests: impl IntoIterator<Item = &'i Item>,
    ) -> Vec<&'k str> {
        let items = self.record.items().chain(site_manifests);
        let listed = BTreeSet::from_iter(items.map(|item| &*item.key));
        // What an upload keeps beside a file has no extension that kubectl would read.
        let is_of_upload = |key: &str| match key.split_once(".kbake-parts/") {
            Some((file, part)) => listed.contains(file) && !part.contains('.'),
            None => is_part(key),
        };
        let is_stray = |key: &&str| {
            let folder = split_key(key).and_then(|(.., path)| path.split('/').next());
            matches!(folder, Some("addons" | placement::SITE))
                && !listed.contains(key)
                && !listed.contains(key.trim_end_matches(".sha256"))
                && !is_of_upload(key)
        };
        keys.iter().map(String::as_str).filter(is_stray).collect()
    }
}

/// The current build of the version `name`, or of the version that the marker `name` holds.
async fn follow_pointers(source: &Source, name: &str) -> Result<(String, BuildId)> {
    let as_version = |text: &str| {
        Some(format!("v{}", text.trim_start_matches('v'))).filter(|version| is_version(version))
    };
    let mut version = as_version(name);
    if version.is_none() && !name.is_empty() {
        version = source.store.read_text(name).await?.and_then(|text| as_version(&text));
    }
    let store = source.store.destination();
    let Some(version) = version else {
        reject!("{name:?} is not a build's id, a version, or a marker in {store}"; "{LIST}");
    };
    let id =
        source.store.read_text(&build_marker(&version)).await?.and_then(|text| text.parse().ok());
    let Some(id) = id else { reject!("{store} has no current build of {version}"; "{LIST}") };
    Ok((version, id))
}
