//! All that can be known of a region before anything in it changes.

use std::collections::BTreeMap;

use anyhow::Result;
use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use kbake_common::error::nearest;
use kbake_common::fail;

use super::adopt::Existing;
use super::local_image::LocalImage;
use crate::cloud::ec2::amis::distinct;
use crate::cloud::ec2::api::{Api, Placement};
use crate::cloud::ec2::fit::Guest;
use crate::cloud::ec2::model::{Ami, ImageSpec};
use crate::cloud::ec2::{Amis, Publish, Region, Trial, ssm_pointer, trial};
use crate::cloud::label;
use crate::setting_names::{KMS_KEY, PUBLIC_QUOTA};

/// A region that has passed its checks.
pub(super) struct CheckedRegion<'a> {
    pub(super) local: &'a LocalImage<'a>,
    pub(super) api: Api,
    pub(super) wanted: ImageSpec,
    pub(super) existing: Existing,
    /// The image that an earlier run left.
    pub(super) found: Option<Ami>,
    /// The trial that is asked for, if any. It runs in the region that gets the disk.
    pub(super) trial: Option<&'a Trial>,
    /// Whether it is the first of its partition that the user has named.
    pub(super) is_first: bool,
}

impl<'a> CheckedRegion<'a> {
    pub(super) async fn check(
        local: &'a LocalImage<'a>,
        api: Api,
        trial: Option<&'a Trial>,
    ) -> Result<Self> {
        let (options, wanted) = (local.options, local.spec(&api.region));
        let existing = look_for_existing(&api, &wanted).await?;
        let found = existing.image(&wanted)?.cloned();
        // Neither a block on new sharing nor the quota matters to what is public already.
        if !found.as_ref().is_some_and(|ami| ami.public) {
            check_sharing(&api, options, existing.encrypts_by_default).await?;
            if options.public {
                check_quota(&api, options.public_quota).await?;
            }
        }
        if let Some(pointer) = &options.pointer {
            let edition = (&*local.image.kubernetes.version, local.image.created);
            ssm_pointer::must_move(&api, pointer, edition, found.as_ref().map(|ami| &*ami.id))
                .await?;
        }
        let first = options.regions.iter().find(|it| it.partition() == api.region.partition());
        let is_first = first == Some(&api.region);
        let checked = Self { local, api, wanted, existing, found, trial, is_first };
        if let Some(trial) =
            trial.filter(|_| is_first && !checked.found.as_ref().is_some_and(Ami::is_tested))
        {
            checked.placements(trial).await?;
        }
        Ok(checked)
    }

    pub(super) async fn placements(&self, trial: &'a Trial) -> Result<Vec<Placement<'a>>> {
        trial::placements(&self.api, trial, &Guest::new(&self.wanted.traits, &self.wanted.tags))
            .await
    }

    /// What could not be removed costs a little money, and spoils nothing.
    pub(super) fn tidy(&self, id: &str, removal: Result<()>) {
        if let Err(error) = removal {
            let region = &self.api.region;
            self.api
                .progress()
                .warn(&format!("{region}: {id} is left for `kbake ami prune`: {error:#}"));
        }
    }
}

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

pub(super) async fn look_for_existing(api: &Api, wanted: &ImageSpec) -> Result<Existing> {
    let [name, digest] = [label::NAME, label::DIGEST].map(|key| format!("tag:{key}"));
    let by_name = [("name", &*wanted.name)];
    let by_tags = [(&*name, &*wanted.name), (&*digest, &*wanted.tags[label::DIGEST])];
    let (images, snapshots, encrypts_by_default) =
        tokio::try_join!(api.images(&by_name), api.snapshots(&by_tags), api.encrypts_by_default())?;
    Ok(Existing { images, snapshots, encrypts_by_default })
}

/// Fails now where sharing would fail as the last step. `by_default` is the region's encryption.
pub(super) async fn check_sharing(api: &Api, options: &Publish, by_default: bool) -> Result<()> {
    let region = &api.region;
    if !options.share.is_empty()
        && (by_default || options.encrypts())
        && api.is_awss_key(options.kms_key(region)).await?
    {
        fail!("the image would be encrypted with AWS's own key, and so could not be shared";
            "give {KMS_KEY} with a key in {region} that the other accounts may use");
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
async fn check_quota(api: &Api, quota: usize) -> Result<()> {
    let count = api.images(&[("is-public", "true")]).await?.len();
    if count >= quota {
        fail!("the account has {count} public AMIs in this region, and its quota is taken to be {quota}";
            "make room with `kbake ami prune --include-shared`, or have AWS raise the quota and give {PUBLIC_QUOTA}");
    }
    Ok(())
}
