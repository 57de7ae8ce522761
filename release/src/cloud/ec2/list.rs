//! kbake's images, by region.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use jiff::Timestamp;
use kbake_common::digest::Digest;
use serde::Serialize;

use super::amis::distinct;
use super::model::Ami;
use super::{Amis, Region};
use crate::cloud::label::{self, Label};

/// One of kbake's AMIs.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Listed {
    /// Its id.
    pub ami: String,
    /// Its name.
    pub name: String,
    /// EC2's word, such as `available`.
    pub state: String,
    /// The version of Kubernetes in it.
    pub kubernetes: String,
    /// The recipe's name.
    pub distro: String,
    /// Such as `amd64`.
    pub architecture: String,
    /// The image's own time.
    pub created: Timestamp,
    /// The disk's digest.
    pub digest: Digest,
    /// The id of its snapshot.
    pub snapshot: Option<String>,
    /// Whether everyone may launch it.
    pub public: bool,
    /// When it is, or was, deprecated.
    pub deprecated: Option<Timestamp>,
}

impl Amis {
    /// The images that carry kbake's tags in each region, the newest first.
    pub async fn list(&self, regions: &[Region]) -> BTreeMap<Region, Result<Vec<Listed>>> {
        let lists = distinct(regions).map(|region| async move {
            let list = async {
                let images = self.api(region).await?.images(&[("tag-key", label::DIGEST)]).await?;
                let mut listed = Vec::from_iter(images.into_iter().filter_map(listed));
                listed.sort_by_cached_key(|it| {
                    (it.created, label::version(&it.kubernetes), it.ami.clone())
                });
                listed.reverse();
                anyhow::Ok(listed)
            };
            (
                region.clone(),
                list.await.with_context(|| format!("cannot list the images in {region}")),
            )
        });
        join_all(lists).await.into_iter().collect()
    }
}

fn listed(ami: Ami) -> Option<Listed> {
    let Label { digest, kubernetes, distro, architecture, created } = ami.label()?;
    let Ami { id: ami, name, state, snapshots, public, deprecated, .. } = ami;
    let snapshot = snapshots.into_iter().next();
    Some(Listed {
        ami,
        name,
        state,
        kubernetes,
        distro,
        architecture,
        created,
        digest,
        snapshot,
        public,
        deprecated,
    })
}
