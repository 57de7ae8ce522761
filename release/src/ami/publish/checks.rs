//! All that can be known of a region before anything in it changes.

use std::collections::BTreeMap;

use anyhow::Result;
use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use kbake_common::error::nearest;
use kbake_common::fail;

use super::adopt::Stock;
use crate::ami::api::Api;
use crate::ami::model::Blueprint;
use crate::ami::{Amis, Publish, Region, distinct, label};

impl Amis {
    /// A client for each region that exists, that the account has opted in to, and has credentials.
    pub(super) async fn reach<'a>(&self, regions: &'a [Region]) -> Vec<(&'a Region, Result<Api>)> {
        let mut reached = Vec::new();
        let mut partitions = BTreeMap::<_, Vec<_>>::new();
        for region in distinct(regions) {
            match self.api(region).await {
                Ok(api) => partitions.entry(region.partition()).or_default().push((region, api)),
                Err(error) => reached.push((region, Err(error))),
            }
        }
        let checked = partitions.into_values().map(|apis| async {
            // Any one can tell of all. If none does, each region's own refusal will.
            let answers = FuturesUnordered::from_iter(apis.iter().map(|(_, api)| api.regions()));
            let known = answers.filter_map(std::future::ready).next().await;
            let check = |(region, api)| {
                (region, known.iter().try_for_each(|known| check_open(region, known)).map(|()| api))
            };
            Vec::from_iter(apis.into_iter().map(check))
        });
        reached.extend(join_all(checked).await.into_iter().flatten());
        reached
    }
}

fn check_open(region: &Region, known: &BTreeMap<String, bool>) -> Result<()> {
    match known.get(region.as_str()) {
        Some(true) => Ok(()),
        Some(false) => fail!("the account has not opted in to this region";
            "run `aws account enable-region --region-name {region}`"),
        None => match nearest(region.as_str(), known.keys().map(String::as_str)) {
            Some(name) => fail!("AWS has no such region"; "did you mean {name}?"),
            None => fail!("AWS has no such region"; "`aws ec2 describe-regions` lists them"),
        },
    }
}

pub(super) async fn take_stock(api: &Api, wanted: &Blueprint) -> Result<Stock> {
    let [name, digest] = [label::NAME, label::DIGEST].map(|key| format!("tag:{key}"));
    let by_name = [("name", &*wanted.name)];
    let by_tags = [(&*name, &*wanted.name), (&*digest, &*wanted.tags[label::DIGEST])];
    let (images, snapshots, encrypts_by_default) =
        tokio::try_join!(api.images(&by_name), api.snapshots(&by_tags), api.encrypts_by_default())?;
    Ok(Stock { images, snapshots, encrypts_by_default })
}

/// Fails now where sharing would fail as the last step. `by_default` is the region's encryption.
pub(super) async fn check_sharing(api: &Api, options: &Publish, by_default: bool) -> Result<()> {
    let region = &api.region;
    if !options.share.is_empty()
        && (by_default || options.encrypts())
        && options.kms_key(region).is_none()
        && api.default_key_is_awss().await?
    {
        fail!("the image would be encrypted with AWS's own key, and so could not be shared";
            "give --kms-key with a key in {region} that the other accounts may use");
    }
    if !options.public {
        return Ok(());
    }
    if by_default {
        fail!("the region encrypts every snapshot, and an encrypted image cannot be public";
            "run `aws ec2 disable-ebs-encryption-by-default --region {region}`");
    }
    let (images, snapshots) =
        tokio::try_join!(api.blocks_public_images(), api.blocks_public_snapshots())?;
    if images || snapshots {
        let kind = if images { "image" } else { "snapshot" };
        fail!("the region blocks public access to {kind}s";
            "run `aws ec2 disable-{kind}-block-public-access --region {region}`");
    }
    Ok(())
}

/// Fails if the region has no room for one more public image.
pub(super) async fn check_quota(api: &Api, quota: usize) -> Result<()> {
    let count = api.images(&[("is-public", "true")]).await?.len();
    if count >= quota {
        fail!("the account has {count} public AMIs in this region, and its quota is taken to be {quota}";
            "make room with `kbake ami prune --include-shared`, or have AWS raise the quota and give --public-quota");
    }
    Ok(())
}
