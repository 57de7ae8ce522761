//! Lists the images that kbake has published.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Serialize;

use super::cloud_image::CloudImage;
use super::images::Images;
use super::interface::Cloud;
use super::label::{self, Label, TrialState};

/// One of kbake's images.
#[derive(Debug, Clone, Serialize)]
pub struct ListedImage {
    /// The id from which a machine is started.
    pub id: String,
    /// The image's name in the cloud.
    pub name: String,
    /// The state in the cloud's own words, such as `active`.
    pub state: String,
    /// Whether machines can be started from it.
    pub available: bool,
    /// Whether it has passed its latest trial.
    pub tested: bool,
    /// Whether it has failed its latest trial.
    pub failed_trial: bool,
    /// The pointers that lead to it, in a cloud that lists them with the image.
    pub pointers: Vec<String>,
    /// What its tags say of the disk.
    #[serde(flatten)]
    pub label: Label,
    /// The id of an AMI's snapshot.
    #[serde(skip)]
    pub snapshot: Option<String>,
    /// Whether everyone may launch an AMI.
    #[serde(skip)]
    pub public: bool,
    /// When an AMI is, or was, deprecated.
    #[serde(skip)]
    pub deprecated: Option<Timestamp>,
}

impl Images {
    /// The images that have kbake's tags in each place, the newest first.
    pub async fn list(&self) -> BTreeMap<String, Result<Vec<ListedImage>>> {
        self.in_each_place(list).await
    }
}

async fn list(cloud: &dyn Cloud) -> Result<Vec<ListedImage>> {
    let images = cloud.images().await;
    let images = images.with_context(|| format!("cannot list the images in {}", cloud.place()))?;
    let mut listed = Vec::from_iter(images.into_iter().filter_map(ListedImage::of));
    listed.sort_by_cached_key(|ListedImage { id, label, .. }| {
        Reverse((label.created, label::version(&label.kubernetes), id.clone()))
    });
    Ok(listed)
}

impl ListedImage {
    /// Returns `None` for an image that kbake did not publish.
    fn of(image: CloudImage) -> Option<Self> {
        Some(Self {
            label: image.label()?,
            available: image.is_available(),
            tested: image.trial_state() == TrialState::Passed,
            failed_trial: image.trial_state() == TrialState::Failed,
            id: image.id,
            name: image.name,
            state: image.state,
            pointers: image.pointers,
            snapshot: image.snapshots.into_iter().next(),
            public: image.public,
            deprecated: image.deprecated,
        })
    }
}
