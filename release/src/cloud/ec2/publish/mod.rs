//! Publishing: check every region, fill one in each partition, and copy to the rest.

mod adopt;
mod checks;
mod disk;
mod journal;
mod local_image;
mod register;
mod share;
mod target;
mod upload;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use kbake_common::error::Advise;

use self::checks::CheckedRegion;
use self::journal::Journal;
use self::local_image::LocalImage;
use super::{Amis, Publication, Publish, Published, Region};
use crate::cloud::State;
use crate::cloud::publish::{self, Outcome};

type Results = BTreeMap<Region, Published>;

impl Amis {
    /// Checks what needs no image: the options, credentials, opt-in, and whether sharing can work.
    pub async fn check_access(&self, options: &Publish) -> Result<()> {
        options.validate()?;
        let checks =
            self.reach(&options.regions).await.into_iter().map(|(region, api)| async move {
                let check = async {
                    let api = api?;
                    checks::check_sharing(&api, options, api.encrypts_by_default().await?).await
                };
                check.await.with_context(|| cannot_publish(region))
            });
        join_all(checks).await.into_iter().collect()
    }

    /// Makes every check and gives the plan. An error is of the input; a region's is in the result.
    pub async fn check(&self, options: &Publish) -> Result<Publication> {
        let local = LocalImage::start(options, self.raw_disk.clone())?;
        let (partitions, mut results) = self.survey(&local).await;
        let plans = Vec::from_iter(partitions.iter().map(|regions| publish::plan(regions)));
        results.extend(join_all(plans).await.into_iter().flatten().map(report));
        let _task = self.transfers.progress().task("Checking the disk", None);
        local.verified().await?;
        Ok(local.publication(results))
    }

    /// Checks, and does what is missing. It moves no parameter and writes no `amis.json`.
    pub async fn publish(&self, options: &Publish) -> Result<Publication> {
        let local = LocalImage::start(options, self.raw_disk.clone())?;
        Journal::folder().hint("set KBAKE_CACHE_DIR to a folder that you can write to")?;
        let (partitions, mut results) = self.survey(&local).await;
        let work = Vec::from_iter(partitions.iter().map(|regions| publish::publish(regions)));
        results.extend(join_all(work).await.into_iter().flatten().map(report));
        // A bad disk is the input's fault, and not each region's.
        local.verified().await?;
        Ok(local.publication(results))
    }

    /// The regions to work in, by partition, and the results of all the others.
    async fn survey<'a>(
        &'a self,
        local: &'a LocalImage<'a>,
    ) -> (Vec<Vec<CheckedRegion<'a>>>, Results) {
        let _task = self.transfers.progress().task("Checking the regions", None);
        let reached = self.reach(&local.options.regions).await.into_iter();
        let checks = reached.map(|(region, api)| async move {
            (region, async { CheckedRegion::check(local, api?, self.trial.as_ref()).await }.await)
        });
        let (mut partitions, mut results) = (BTreeMap::<_, Vec<_>>::new(), Results::new());
        for (region, checked) in join_all(checks).await {
            match checked {
                Ok(checked) => partitions.entry(region.partition()).or_default().push(checked),
                Err(error) => {
                    let result = results.entry(region.clone()).or_default();
                    result.fail(&error.context(cannot_publish(region)));
                }
            }
        }
        if !results.is_empty() && !local.options.keep_going {
            results.extend(partitions.values().flatten().map(publish::withhold).map(report));
            partitions.clear();
        }
        (partitions.into_values().collect(), results)
    }
}

fn report(outcome: Outcome<'_, CheckedRegion<'_>>) -> (Region, Published) {
    let Outcome { target, ids: mut result, state } = outcome;
    match state {
        Ok(state) => result.state = state,
        Err(error) => result.fail(&error.context(cannot_publish(&target.api.region))),
    }
    if result.state == State::ToUpload {
        result.blocks = Some(target.local.blocks());
    }
    (target.api.region.clone(), result)
}

fn cannot_publish(region: &Region) -> String {
    format!("cannot publish to {region}")
}
