//! The AMIs of a release: all that the pipeline asks of EC2 and SSM.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use kbake_common::reject;
use kbake_release::Link;
use kbake_release::ami::{Amis, Pointer, Publication, Publish, State};

use super::file::{ANY_VERSION, File};
use super::jobs::{ImageJob, Job, Work};
use super::plan::Plan;
use super::receipt::Outputs;
use super::record::Ami;
use super::workplace::{Workplace, first_of};
use crate::printer::Printer;

/// What stands for the build until the lock is settled.
const ANY_BUILD: &str = "20000101T000000Z-00000000";

pub(super) type Record = Publication;

pub(super) struct Client(Amis);

impl Client {
    /// Checks `[ami]`, and contacts nothing yet.
    pub(super) fn new(file: &File, link: &Link, printer: &Printer) -> Result<Self> {
        Ok(Self(match file.ami(ANY_VERSION, "image", ANY_BUILD)? {
            Some(keys) => Amis::new(&keys.limits.link(printer), keys.options.profiles()),
            None => Amis::new(link, &[]),
        }))
    }
}

/// Refuses a parameter or a name that two images would take from each other.
pub(super) fn check_names(file: &File, jobs: &[Job]) -> Result<()> {
    let mut taken = HashMap::new();
    for job in jobs {
        let Work::Image(image) = &job.work else { continue };
        let Some(keys) = file.ami(&image.version, &image.name, ANY_BUILD)? else { break };
        let Publish { name, pointer, .. } = keys.options.publish(Path::new(""));
        let parameter = pointer.map(|it| format!("SSM parameter {}", it.parameter));
        for claim in name.map(|name| format!("AMI name {name:?}")).into_iter().chain(parameter) {
            if let Some(first) = taken.insert(claim.clone(), &job.id) {
                reject!("{first} and {} would both have the {claim}", job.id;
                    "tell them apart in [ami] with {{name}}, and {{minor}} or {{version}}");
            }
        }
    }
    Ok(())
}

pub(super) async fn check_access(place: &Workplace, image: &ImageJob) -> Result<()> {
    let Some(keys) = place.file.ami(&image.version, &image.name, ANY_BUILD)? else {
        return Ok(());
    };
    place.amis.0.check_access(&keys.options.publish(Path::new(""))).await
}

/// How the file has the image `name` of `version` published, if it does.
fn options(plan: &Plan, version: &str, name: &str, folder: &Path) -> Result<Option<Publish>> {
    let keys = plan.place.file.ami(version, name, &plan.lock.build.to_string())?;
    Ok(keys.map(|keys| {
        let publish = keys.options.publish(folder);
        let pointer =
            publish.pointer.clone().map(|it| Pointer { rollback: plan.place.rollback, ..it });
        Publish { pointer, ..publish }
    }))
}

/// Publishes the image in `folder`, and moves no parameter.
pub(super) async fn publish(
    plan: &Plan,
    image: &ImageJob,
    folder: &Path,
) -> Result<Option<Record>> {
    let Some(options) = options(plan, &image.version, &image.name, folder)? else {
        return Ok(None);
    };
    let mut publication = plan.place.amis.0.publish(&options).await?;
    first_of(publication.failures())?;
    // A receipt says what is there, and not which run put it there.
    for region in publication.regions.values_mut() {
        (region.state, region.blocks) = (State::Present, None);
    }
    Ok(Some(publication))
}

/// The first of a job's AMIs that cannot be launched.
pub(super) async fn first_lacking(plan: &Plan, outputs: &Outputs) -> Result<Option<String>> {
    let Some(publication) = &outputs.amis else { return Ok(None) };
    let regions = Vec::from_iter(publication.regions.keys().cloned());
    for (region, listed) in plan.place.amis.0.list(&regions).await {
        let id = publication.regions[&region].ami.as_deref().unwrap_or_default();
        let mut available = listed?.into_iter().filter(|it| it.state == "available");
        if !available.any(|it| it.ami == id && it.digest == publication.digest) {
            return Ok(Some(format!("{id} in {region}")));
        }
    }
    Ok(None)
}

fn pointer(plan: &Plan, outputs: &Outputs) -> Result<Option<Pointer>> {
    let Some(image) = &outputs.image else { return Ok(None) };
    Ok(options(plan, &image.kubernetes, &image.name, Path::new(""))?.and_then(|it| it.pointer))
}

/// Moves the SSM parameter of a job's image, in each region.
pub(super) async fn point(plan: &Plan, outputs: &Outputs, dry_run: bool) -> Result<()> {
    let Some((mut publication, pointer)) = outputs.amis.clone().zip(pointer(plan, outputs)?) else {
        return Ok(());
    };
    plan.place.amis.0.point(&mut publication, &Pointer { dry_run, ..pointer }).await;
    first_of(publication.failures())
}

pub(super) fn list(plan: &Plan, outputs: &Outputs) -> Result<Vec<Ami>> {
    let Some(publication) = &outputs.amis else { return Ok(Vec::new()) };
    let parameter = pointer(plan, outputs)?.map(|it| it.parameter.to_string());
    let amis = publication.regions.iter().filter_map(|(region, published)| {
        Some(Ami {
            region: region.to_string(),
            id: published.ami.clone()?,
            snapshot: published.snapshot.clone(),
            name: publication.name.clone(),
            digest: publication.digest,
            parameter: parameter.clone(),
        })
    });
    Ok(amis.collect())
}
