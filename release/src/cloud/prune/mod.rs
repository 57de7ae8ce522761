//! Removes kbake's old images and abandoned uploads, unless they are in use.

mod family;
mod rules;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use futures_util::future::{join_all, try_join_all};
use jiff::Timestamp;
use kbake_common::error::Report;
use serde::Serialize;

pub use self::rules::PruneRules;
use self::rules::{Candidate, Decision};
use super::cloud_image::CloudImage;
use super::images::Images;
use super::interface::Cloud;
use crate::prune_state::PruneState;

/// What `prune` did with one image, or with one upload that never became an image.
#[derive(Debug, Clone, Serialize)]
pub struct PrunedItem {
    /// The id of the image or the upload.
    pub id: String,
    /// The image's name.
    pub name: String,
    /// The snapshots that are kept or removed with an AMI.
    #[serde(skip)]
    pub snapshots: Vec<String>,
    /// Whether it was kept or removed.
    #[serde(rename = "fate")]
    pub state: PruneState,
    /// Why it was to be kept or removed.
    pub reason: String,
    /// Whether it was kept only because other accounts may use it.
    #[serde(skip)]
    pub kept_as_shared: bool,
    /// Why it could not be removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Report>,
}

impl Images {
    /// Prunes each place. If any look-up in a place fails, nothing is removed there.
    pub async fn prune(&self, rules: &PruneRules) -> BTreeMap<String, Result<Vec<PrunedItem>>> {
        let pruned = self.in_each_place(|cloud| async move {
            let pruned = prune(cloud, rules).await;
            pruned.with_context(|| format!("nothing was pruned in {}", cloud.place()))
        });
        pruned.await
    }
}

async fn prune(cloud: &dyn Cloud, rules: &PruneRules) -> Result<Vec<PrunedItem>> {
    let (all, uploads, users) = tokio::try_join!(cloud.images(), cloud.uploads(), cloud.users())?;
    let labelled_snapshots = cloud.labelled_snapshots().await?;
    let ours = all.iter().filter(|image| image.label().is_some());
    let images = ours
        .map(async |image| anyhow::Ok(Candidate::new(image, &users, cloud.sharing(image).await?)));
    let uploads = uploads.iter().map(async |upload| {
        // Of all kinds of upload, only a snapshot can be shared.
        let sharing =
            if upload.snapshots.is_empty() { None } else { cloud.sharing(upload).await? };
        anyhow::Ok(Candidate::new(upload, &users, sharing))
    });
    let (images, uploads) = tokio::try_join!(try_join_all(images), try_join_all(uploads))?;

    let decisions = rules.decide(images, uploads, Timestamp::now());
    let removals = decisions.into_iter().map(|(image, decision)| {
        let mut image = image.without_snapshots_of(&all);
        image.snapshots.retain(|snapshot| labelled_snapshots.contains(snapshot));
        carry_out(cloud, image, decision, rules.dry_run)
    });
    Ok(join_all(removals).await)
}

async fn carry_out(
    cloud: &dyn Cloud,
    image: CloudImage,
    decision: Decision,
    dry_run: bool,
) -> PrunedItem {
    let (state, error) = match decision {
        Decision::Keep(_) | Decision::KeepShared(_) => (PruneState::Kept, None),
        Decision::Remove(_) if dry_run => (PruneState::ToRemove, None),
        Decision::Remove(_) => match cloud.remove(&image).await {
            Ok(()) => (PruneState::Removed, None),
            Err(error) => {
                let what = format!("cannot remove {} from {}", image.name, cloud.place());
                (PruneState::Failed, Some(Report::from(&error.context(what))))
            }
        },
    };
    let kept_as_shared = matches!(decision, Decision::KeepShared(_));
    let (Decision::Keep(reason) | Decision::KeepShared(reason) | Decision::Remove(reason)) =
        decision;
    let CloudImage { id, name, snapshots, .. } = image;
    PrunedItem { id, name, snapshots, state, reason, kept_as_shared, error }
}
