//! Publishing: check every region, fill one in each partition, and copy to the rest.

mod adopt;
mod checks;
mod disk;
mod finish;
mod job;
mod journal;
mod site;
mod upload;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use kbake_common::error::Advise;

use self::job::Job;
use self::journal::Journal;
use self::site::Site;
use super::model::Ami;
use super::{Amis, Publication, Publish, Published, Region, State};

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
        let job = Job::start(options)?;
        let (partitions, mut results) = self.survey(&job).await;
        let sites = partitions.iter().flat_map(|sites| sites.iter().enumerate());
        results.extend(join_all(sites.map(|(place, site)| plan(site, place == 0))).await);
        let _task = self.link.progress().task("Checking the disk", None);
        job.verified().await?;
        Ok(job.publication(results))
    }

    /// Checks, and does what is missing. It moves no parameter and writes no `amis.json`.
    pub async fn publish(&self, options: &Publish) -> Result<Publication> {
        let job = Job::start(options)?;
        Journal::folder().hint("set KBAKE_CACHE_DIR to a folder that you can write to")?;
        let (partitions, mut results) = self.survey(&job).await;
        let spread = partitions.iter().map(|sites| spread(sites));
        results.extend(join_all(spread).await.into_iter().flatten());
        // A bad disk is the input's fault, and not each region's.
        job.verified().await?;
        Ok(job.publication(results))
    }

    /// The regions to work in, by partition and by rank, and the results of all the others.
    async fn survey<'a>(&self, job: &'a Job<'a>) -> (Vec<Vec<Site<'a>>>, Results) {
        let _task = self.link.progress().task("Checking the regions", None);
        let reached = self.reach(&job.options.regions).await.into_iter();
        let checks = reached.map(|(region, api)| async move {
            (region, async { Site::check(job, api?).await }.await)
        });
        let (mut partitions, mut results) = (BTreeMap::<_, Vec<_>>::new(), Results::new());
        for (region, checked) in join_all(checks).await {
            match checked {
                Ok(site) => partitions.entry(region.partition()).or_default().push(site),
                Err(error) => results.extend([conclude(region, Published::default(), Err(error))]),
            }
        }
        let mut partitions = Vec::from_iter(partitions.into_values());
        if !results.is_empty() && !job.options.keep_going {
            let withheld = partitions.drain(..).flatten();
            results.extend(withheld.map(|site| (site.api.region.clone(), as_found(&site))));
        }
        partitions.iter_mut().for_each(|sites| sites.sort_by_cached_key(Site::rank));
        (partitions, results)
    }
}

async fn plan(site: &Site<'_>, is_source: bool) -> (Region, Published) {
    let mut result = as_found(site);
    let planned = async {
        result.state = match &site.found {
            Some(ami) if ami.is_available() && site.chores(ami).await?.is_empty() => State::Present,
            Some(_) => State::ToUpdate,
            None if is_source => State::ToUpload,
            None => State::ToCopy,
        };
        result.blocks = (result.state == State::ToUpload).then(|| site.job.blocks());
        Ok(())
    };
    let planned = planned.await;
    conclude(&site.api.region, result, planned)
}

/// Publishes to one partition. If its first region fails, the next takes that one's place.
async fn spread(mut sites: &[Site<'_>]) -> Results {
    let mut results = Results::new();
    while let [first, rest @ ..] = sites {
        let mut result = Published::default();
        let source = match first.obtain(None, &mut result).await {
            Ok(ami) => ami,
            Err(error) => {
                results.extend([conclude(&first.api.region, result, Err(error))]);
                let is_hopeless = first.job.verified().await.is_err();
                sites = if is_hopeless { &[] } else { rest };
                continue;
            }
        };
        let copies = rest.iter().map(|site| async {
            let mut result = Published::default();
            match site.obtain(Some((&first.api.region, &source.id)), &mut result).await {
                Ok(ami) => finish(site, &ami, result).await,
                Err(error) => conclude(&site.api.region, result, Err(error)),
            }
        });
        let (own, copies) = tokio::join!(finish(first, &source, result), join_all(copies));
        results.extend(copies.into_iter().chain([own]));
        break;
    }
    results
}

async fn finish(site: &Site<'_>, ami: &Ami, mut result: Published) -> (Region, Published) {
    let finished = async {
        let chores = site.chores(ami).await?;
        if result.state == State::Present && !chores.is_empty() {
            result.state = State::Updated;
        }
        site.carry_out(ami, &chores).await?;
        site.sweep(ami).await
    };
    let finished = finished.await;
    conclude(&site.api.region, result, finished)
}

fn as_found(site: &Site<'_>) -> Published {
    let ami = site.found.as_ref();
    let snapshot = ami.and_then(|ami| ami.snapshots.first().cloned());
    Published { ami: ami.map(|ami| ami.id.clone()), snapshot, ..Published::default() }
}

fn conclude(region: &Region, mut result: Published, outcome: Result<()>) -> (Region, Published) {
    if let Err(error) = outcome {
        result.fail(&error.context(cannot_publish(region)));
    }
    (region.clone(), result)
}

fn cannot_publish(region: &Region) -> String {
    format!("cannot publish to {region}")
}
