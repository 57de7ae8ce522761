//! Runs a trial of a published image, and records the verdict in the image's tags.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use itertools::Itertools;
use kbake_common::progress::Progress;
use kbake_common::{error, fail, reject};

use super::cloud_image::CloudImage;
use super::images::Images;
use super::interface::Cloud;
use super::label::{self, TrialState};
use super::trial::{self, BadImage, TrialResult};

impl Images {
    /// Starts a machine from the image that has this id or name, and removes the machine again.
    ///
    /// Fails unless the machine reports within `timeout` that it is a healthy node. A dry run starts none.
    pub async fn test(&self, image: &str, timeout: Duration, dry_run: bool) -> Result<TrialResult> {
        let (cloud, image) = self.find(image).await?;
        if !image.is_available() {
            fail!("{} is {}", image.id, image.state; "publish it again");
        }
        if dry_run {
            cloud.machines(&image.tags).await?;
            return Ok(TrialResult { image: image.id, machine: None, seconds: 0 });
        }
        test_and_record(cloud, &image, timeout, self.transfers.progress()).await
    }

    /// The one image of kbake's whose id or name is `wanted`, with the place that has it.
    async fn find(&self, wanted: &str) -> Result<(&dyn Cloud, CloudImage)> {
        let lists = try_join_all(self.places.iter().map(|cloud| cloud.images())).await?;
        let is_wanted = |image: &CloudImage| {
            image.label().is_some()
                && (image.id.eq_ignore_ascii_case(wanted) || image.name == wanted)
        };
        let mut found = Vec::new();
        for (cloud, images) in self.places.iter().zip(lists) {
            found.extend(images.into_iter().filter(is_wanted).map(|image| (&**cloud, image)));
        }
        if found.len() > 1 {
            let ids = found.iter().map(|(_, image)| &*image.id).join(", ");
            reject!("several images are called {wanted:?}"; "give one of the ids {ids}");
        }
        let Some(found) = found.pop() else {
            let places = self.places.iter().map(|cloud| cloud.place()).join(", ");
            reject!("kbake has published no image {wanted:?} in {places}";
                "the `list` command shows the names and ids");
        };
        Ok(found)
    }
}

/// Runs a trial of `image`, and tags it as passed or failed. A trial that reaches no verdict changes no tag.
pub(super) async fn test_and_record(
    cloud: &dyn Cloud,
    image: &CloudImage,
    timeout: Duration,
    progress: &dyn Progress,
) -> Result<TrialResult> {
    let machines = cloud.machines(&image.tags).await?;
    let result = trial::run(&*machines, image, timeout, progress).await;
    match &result {
        Ok(_) => {
            let tagged = cloud.tag(image, &TrialState::Passed.tags()).await;
            tagged.context("the trial has passed, but the image could not be tagged as tested")?;
        }
        Err(failure) if error::find::<BadImage>(failure).is_some() => {
            let mut tags = TrialState::Failed.tags();
            if image.tags.contains_key(label::TESTED) {
                tags.extend(label::owned([(label::TESTED, "false")]));
            }
            if let Err(error) = cloud.tag(image, &tags).await {
                progress.warn(&format!("cannot tag {} as failed: {error:#}", image.id));
            }
        }
        Err(_) => {}
    }
    result
}
