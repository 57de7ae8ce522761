//! The result of publishing, which is also the file `openstack.json`, `gce.json` or `azure.json`.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kbake_common::digest::Digest;
use kbake_common::error::Report;
use kbake_common::image::Image;
use serde::{Deserialize, Serialize};

use crate::cloud::State;

/// What one cloud has of one image.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Publication {
    /// The version of this file's format.
    pub format: u32,
    /// The raw disk's digest.
    pub digest: Digest,
    /// The version of Kubernetes in the image.
    pub kubernetes: String,
    /// The image's own time.
    pub created: Timestamp,
    /// By OpenStack's region, Google's project or Azure's gallery.
    pub places: BTreeMap<String, Published>,
}

/// How one place fared.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Published {
    /// What was done, or would be.
    pub state: State,
    /// What a machine is started from. After a failure the image may not be shared yet.
    pub id: Option<String>,
    /// The image's name.
    pub name: Option<String>,
    /// The pointer that was seen to lead to the image.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pointer: Option<String>,
    /// Why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Report>,
}

impl Published {
    pub(super) fn fail(&mut self, error: &anyhow::Error) {
        (self.state, self.error) = (State::Failed, Some(error.into()));
    }
}

impl Publication {
    pub(super) fn new(image: &Image, places: BTreeMap<String, Published>) -> Self {
        let kubernetes = image.kubernetes.version.clone();
        Self { format: 1, digest: image.disk.digest, kubernetes, created: image.created, places }
    }

    /// The error of each place that failed.
    pub fn failures(&self) -> impl Iterator<Item = &Report> {
        self.places.values().filter_map(|place| place.error.as_ref())
    }
}
