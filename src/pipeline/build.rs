//! The one build that a run makes, once its lock is settled.

use anyhow::Result;
use kbake_release::Marker;

use super::context::Context;
use super::lock::{BuildId, ReleaseLock};
use super::target::ImageId;

pub(crate) struct Build {
    pub(crate) context: Context,
    pub(super) lock: ReleaseLock,
    /// The release's own version of Kubernetes.
    pub(crate) version: String,
}

impl Build {
    pub(crate) fn id(&self) -> BuildId {
        self.lock.build
    }

    /// `VERSION/BUILD-ID`, below each destination.
    pub(crate) fn folder(&self) -> String {
        format!("{}/{}", self.version, self.id())
    }

    /// Its own version, and then the others that its images have.
    pub(super) fn versions(&self) -> impl Iterator<Item = &str> {
        [&self.version].into_iter().chain(&self.lock.pins.other_versions).map(String::as_str)
    }

    /// Each marker's key, version and content. Of versions that share a key, the first has it.
    pub(super) fn markers(&self) -> Result<Vec<(String, &str, Marker)>> {
        let mut all = Vec::<(String, &str, Marker)>::new();
        for version in self.versions() {
            for (key, marker) in self.context.config.markers(version)? {
                if all.iter().all(|(taken, ..)| *taken != key) {
                    all.push((key, version, marker));
                }
            }
        }
        Ok(all)
    }

    /// Its image called `name`, of the Kubernetes `version`.
    pub(super) fn image(&self, name: &str, version: &str) -> ImageId {
        ImageId { build: self.id().to_string(), ..ImageId::of_any_build(name, version) }
    }
}

/// The file that names the current build of `version`.
pub(super) fn build_marker(version: &str) -> String {
    format!("{version}/build.txt")
}
