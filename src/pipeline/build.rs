//! The build that a run publishes: its lock, its id, and its folders and markers at a destination.

use anyhow::Result;
use kbake_common::{fail, privacy};
use kbake_release::{Marker, OpenStore};

use super::context::Context;
use super::lock::{BuildId, ReleaseLock};
use super::setting_names::ROLLBACK;
use super::target::ImageId;

pub(crate) struct Build {
    pub(crate) context: Context,
    pub(super) lock: ReleaseLock,
    /// The version of Kubernetes that the top level of `kbake.toml` names.
    pub(crate) version: String,
}

impl Build {
    pub(crate) fn id(&self) -> BuildId {
        self.lock.build
    }

    /// The build's folder at each destination: `VERSION/BUILD-ID`.
    pub(crate) fn folder(&self) -> String {
        format!("{}/{}", self.version, self.id())
    }

    /// The top-level version of Kubernetes, followed by the other versions that the build's images
    /// have.
    pub(super) fn versions(&self) -> impl Iterator<Item = &str> {
        [&self.version].into_iter().chain(&self.lock.pins.other_versions).map(String::as_str)
    }

    /// The key, version and content of each marker.
    pub(super) fn markers(&self) -> Result<Vec<(String, &str, Marker)>> {
        self.context.config.markers(self.versions())
    }

    /// Identifies this build's image `name` with the Kubernetes `version`.
    pub(super) fn image(&self, name: &str, version: &str) -> ImageId {
        ImageId { build: self.id().to_string(), ..ImageId::of_any_build(name, version) }
    }
}

/// The file that names the current build of `version`.
pub(super) fn build_marker(version: &str) -> String {
    format!("{version}/build.txt")
}

/// Makes `id` the current build of `version` in `store`. Only `rollback` lets it replace a newer one.
pub(super) async fn point_at_build(
    store: &OpenStore,
    version: &str,
    id: BuildId,
    rollback: bool,
    dry_run: bool,
) -> Result<()> {
    let may_replace = |current: &str| match current.parse::<BuildId>() {
        _ if rollback => Ok(()),
        Ok(current) if current.time <= id.time => Ok(()),
        Ok(current) => fail!("it says {current}, which is newer than {id}";
            "use the newer build, or {ROLLBACK} to go back to this one"),
        Err(_) => fail!("it holds no build to compare with"; "{ROLLBACK} replaces it anyway"),
    };
    store.put(&build_marker(version), &id.to_string(), privacy::PUBLIC, dry_run, may_replace).await
}
