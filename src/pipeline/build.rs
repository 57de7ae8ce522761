//! The one build that a run makes, once its lock is settled.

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

    /// Its image called `name`, of the Kubernetes `version`.
    pub(super) fn image(&self, name: &str, version: &str) -> ImageId {
        ImageId { build: self.id().to_string(), ..ImageId::of_any_build(name, version) }
    }
}
