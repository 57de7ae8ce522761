//! Removes old images and abandoned uploads, and nothing that is in use or is not kbake's.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use futures_util::future::{join_all, try_join_all};
use jiff::Timestamp;
use kbake_common::error::Report;
use serde::Serialize;

use super::images::Images;
use super::interface::{Cloud, CloudImage};
use crate::cloud::prune_rules::{Candidate, Decision, Usage};
use crate::cloud::{Fate, Prune};

/// An image, or what is left of an upload.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Pruned {
    /// Its id.
    pub id: String,
    /// Its name.
    pub name: String,
    /// What became of it.
    pub fate: Fate,
    /// Why it was to stay or to go.
    pub reason: String,
    /// Why it could not be removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Report>,
}

impl Images {
    /// Prunes each place. One in which a look-up fails has an error, and loses nothing.
    pub async fn prune(&self, rules: &Prune) -> BTreeMap<String, Result<Vec<Pruned>>> {
        let mut results = BTreeMap::new();
        for cloud in &self.places {
            let (place, pruned) = (cloud.place(), prune(&**cloud, rules).await);
            results.insert(
                place.to_owned(),
                pruned.with_context(|| format!("nothing was pruned in {place}")),
            );
        }
        results
    }
}

async fn prune(cloud: &dyn Cloud, rules: &Prune) -> Result<Vec<Pruned>> {
    let (mut images, uploads, users) =
        tokio::try_join!(cloud.images(), cloud.uploads(), cloud.users())?;
    images.retain(|image| image.label().is_some());
    let sharing =
        try_join_all(Vec::from_iter(images.iter().map(|image| cloud.sharing(image)))).await?;

    let candidates = images.iter().zip(sharing).filter_map(|(image, sharing)| {
        let user = image.pointers.first().or_else(|| users.get(&image.id.to_lowercase()));
        let hold = image
            .protected
            .then(|| "protected".to_owned())
            .or(user.map(|it| format!("named by {it}")));
        let (id, registered, is_available) = (&*image.id, image.registered, image.is_available());
        Some(Candidate {
            image,
            id,
            label: image.label()?,
            registered,
            is_available,
            usage: Usage { hold, sharing },
        })
    });
    let now = Timestamp::now();
    let mut decisions = rules.decide(candidates.collect(), now);
    for upload in &uploads {
        decisions.push((
            upload,
            rules.decide_upload(upload.registered, Usage { hold: None, sharing: None }, now),
        ));
    }
    let work = decisions
        .into_iter()
        .map(|(image, decision)| carry_out(cloud, image, decision, rules.dry_run));
    Ok(join_all(Vec::from_iter(work)).await)
}

async fn carry_out(
    cloud: &dyn Cloud,
    image: &CloudImage,
    decision: Decision,
    dry_run: bool,
) -> Pruned {
    let Decision { mut fate, reason } = decision;
    let mut error = None;
    if fate == Fate::ToRemove && !dry_run {
        let removal =
            cloud.remove(image).await.with_context(|| format!("cannot remove {}", image.name));
        error = removal.err().map(|error| Report::from(&error));
        fate = if error.is_some() { Fate::Failed } else { Fate::Removed };
    }
    Pruned { id: image.id.clone(), name: image.name.clone(), fate, reason, error }
}
