//! The client that all calls on one cloud's images go through, and those that only look or try.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::{join_all, try_join_all};
use jiff::Timestamp;
use kbake_common::digest::Digest;
use kbake_common::transfers::Transfers;
use kbake_common::{fail, reject};
use serde::Serialize;

use super::interface::{Cloud, CloudImage};
use crate::cloud::label::{self, Label};
use crate::cloud::{Tested, trial};

/// An account's images in OpenStack, GCE or Azure.
pub struct Images {
    pub(super) transfers: Transfers,
    pub(super) places: Vec<Box<dyn Cloud>>,
}

/// One of kbake's images.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Listed {
    /// What a machine is started from.
    pub id: String,
    /// Its name.
    pub name: String,
    /// The cloud's word, such as `active`.
    pub state: String,
    /// Whether machines can be started from it.
    pub available: bool,
    /// Whether it has passed a trial.
    pub tested: bool,
    /// Those that lead to it.
    pub pointers: Vec<String>,
    /// The version of Kubernetes in it.
    pub kubernetes: String,
    /// The recipe's name.
    pub distro: String,
    /// Such as `amd64`.
    pub architecture: String,
    /// The image's own time.
    pub created: Timestamp,
    /// The raw disk's digest.
    pub digest: Digest,
}

impl Images {
    pub(in crate::cloud) fn new(transfers: &Transfers, places: Vec<Box<dyn Cloud>>) -> Self {
        Self { transfers: transfers.clone(), places }
    }

    /// The images that carry kbake's tags in each place, the newest first.
    pub async fn list(&self) -> BTreeMap<String, Result<Vec<Listed>>> {
        let lists = self.places.iter().map(|cloud| list(&**cloud));
        join_all(Vec::from_iter(lists)).await.into_iter().collect()
    }

    /// Starts a machine from the image with this id or name, and removes it again.
    ///
    /// It fails unless the machine shows within `limit` that it is a sound node. A dry run only checks.
    pub async fn test(
        &self,
        image: &str,
        limit: Option<Duration>,
        dry_run: bool,
    ) -> Result<Tested> {
        let (cloud, image, label) = self.find(image).await?;
        if !image.is_available() {
            fail!("{} is {}", image.id, image.state; "publish it again");
        }
        let machines = cloud.machines(&image.tags).await?;
        if dry_run {
            return Ok(Tested::planned(&image.id));
        }
        let limit = limit.unwrap_or(trial::TIME_LIMIT);
        let tested =
            trial::run(&*machines, (&image.id, &label), limit, self.transfers.progress()).await?;
        cloud.tag(&image, &label::tested()).await?;
        Ok(tested)
    }

    async fn find(&self, wanted: &str) -> Result<(&dyn Cloud, CloudImage, Label)> {
        let lists =
            try_join_all(Vec::from_iter(self.places.iter().map(|cloud| cloud.images()))).await?;
        let mut found = Vec::new();
        for (cloud, images) in self.places.iter().zip(lists) {
            for image in images {
                let is_meant = image.id.eq_ignore_ascii_case(wanted) || image.name == wanted;
                found.extend(
                    image.label().filter(|_| is_meant).map(|label| (&**cloud, image, label)),
                );
            }
        }
        if found.len() > 1 {
            let ids = Vec::from_iter(found.iter().map(|(_, image, _)| &*image.id)).join(", ");
            reject!("several images are called {wanted:?}"; "give one of the ids {ids}");
        }
        let Some(found) = found.pop() else {
            reject!("kbake has published no image {wanted:?} there"; "the verb `list` shows the names and ids");
        };
        Ok(found)
    }
}

async fn list(cloud: &dyn Cloud) -> (String, Result<Vec<Listed>>) {
    let place = cloud.place();
    let listed = cloud.images().await.map(|images| {
        let mut listed = Vec::from_iter(images.into_iter().filter_map(listed));
        listed.sort_by_cached_key(|it| (it.created, label::version(&it.kubernetes), it.id.clone()));
        listed.reverse();
        listed
    });
    (place.to_owned(), listed.with_context(|| format!("cannot list the images in {place}")))
}

fn listed(image: CloudImage) -> Option<Listed> {
    let Label { digest, kubernetes, distro, architecture, created } = image.label()?;
    let (available, tested) = (image.is_available(), image.tags.contains_key(label::TESTED));
    let CloudImage { id, name, state, pointers, .. } = image;
    Some(Listed {
        id,
        name,
        state,
        available,
        tested,
        pointers,
        kubernetes,
        distro,
        architecture,
        created,
        digest,
    })
}
