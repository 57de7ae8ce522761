//! Finds the build that was current before this one, at the first destination.

use anyhow::Result;
use kbake_common::progress::Progress;
use kbake_release::OpenStore;
use serde::Deserialize;

use super::build::{Build, build_marker};
use super::changes::Changes;
use super::lock::{self, BuildId, ReleaseLock};
use super::{record, stored};

/// The previous build's folder, and what has changed since that build.
///
/// A rerun takes both from its stored `release.json`. So it writes the same bytes, although
/// `build.txt` has moved on, and the previous build and its packages may be gone.
pub(super) async fn find(build: &Build) -> Result<Option<(String, Changes)>> {
    #[derive(Deserialize)]
    struct Record {
        previous: Option<String>,
        changes: Option<Changes>,
    }

    let store = &build.context.stores[0];
    let key = format!("{}/{}", build.folder(), record::JSON);
    if let Some(bytes) = store.read(&key).await? {
        let record = stored::parse::<Record>(&bytes, &key, "").ok();
        return Ok(record.and_then(|record| record.previous.zip(record.changes)));
    }

    let Some(folder) = folder(build, store).await? else { return Ok(None) };
    let key = format!("{folder}/{}", lock::FILE);
    let lock = store
        .read(&key)
        .await?
        .and_then(|bytes| stored::parse::<ReleaseLock>(&bytes, &key, "").ok());
    let Some(lock) = lock else {
        build.context.printer.warn(&format!(
            "the release notes list no changes, as the previous build's {key} cannot be read"
        ));
        return Ok(None);
    };
    Ok(Some((folder, Changes::since(&lock, build).await?)))
}

async fn folder(build: &Build, store: &OpenStore) -> Result<Option<String>> {
    if let Some(folder) = current(build, store, &build.version).await? {
        return Ok(Some(folder));
    }
    // This version has no earlier build, so use the current build of the version that a marker
    // names.
    for (key, ..) in build.markers()?.into_iter().filter(|(_, it, _)| *it == build.version) {
        if let Some(version) = store.read_text(&key).await?
            && semver::Version::parse(version.trim_start_matches('v')).is_ok()
        {
            return current(build, store, &version).await;
        }
    }
    Ok(None)
}

/// The folder of the current build of `version`, unless that is `build`.
async fn current(build: &Build, store: &OpenStore, version: &str) -> Result<Option<String>> {
    let id =
        store.read_text(&build_marker(version)).await?.and_then(|it| it.parse::<BuildId>().ok());
    Ok(id.filter(|&id| id != build.id()).map(|id| format!("{version}/{id}")))
}
