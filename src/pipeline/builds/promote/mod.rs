//! Makes a build current at a destination: a promotion, a rollback, or either half of an air gap.
//!
//! It checks all that it can, copies what is missing, stores `release.json`, and only then moves the
//! pointers. Each step looks before it writes, so a killed promotion is simply run again.

mod clouds;
mod containers;
mod delivery;
mod markers;
mod pointers;
mod site;
mod site_names;
mod task;

use anyhow::Result;
use kbake_common::progress::Progress;
use serde::Serialize;

use self::clouds::PublishedImage;
use self::containers::Containers;
use self::delivery::{Delivered, Delivery};
use self::pointers::Pointers;
pub(crate) use self::site::Site;
use self::site_names::SiteNames;
pub(crate) use self::task::Task;

/// What a promotion has done, or in a dry run would do.
#[derive(Serialize)]
pub(crate) struct Promoted {
    version: String,
    build: String,
    /// Whether the signature was checked.
    verified: bool,
    dry_run: bool,
    pub(crate) destinations: Vec<Delivered>,
    pub(crate) images: Vec<PublishedImage>,
    /// The pointers that lead to the build afterwards.
    pub(crate) pointers: Vec<String>,
}

pub(crate) async fn promote(task: &Task<'_>) -> Result<Promoted> {
    let Task { build, site, printer, options, .. } = *task;
    match task.key {
        Some(key) => build.verify(key).await?,
        None if build.is_signed().await? => {
            printer.warn("the build is signed, and no key was given to check that with");
        }
        None => {}
    }
    let documents = delivery::read_documents(build).await?;
    let origin = build.placement().await?;
    let names = SiteNames::choose(build, &origin, site, printer).await?;
    let containers = Containers::new(task, &origin)?;
    let mut deliveries = Vec::new();
    for destination in &site.destinations {
        let delivery = Delivery::plan(task, destination, &origin, names.as_ref()).await?;
        containers.check_uncopied(&delivery.placement).await?;
        containers.check_sources(&delivery.placement).await?;
        delivery.check_no_stray_manifest(build).await?;
        delivery.check_commit(task, &documents).await?;
        deliveries.push(delivery);
    }
    Pointers { task, deliveries: &deliveries, cloud_images: &[] }.check().await?;
    let mut cloud_images = clouds::check(task).await?;

    let mut delivered = Vec::new();
    for delivery in &deliveries {
        let files = delivery.copy_files(task).await?;
        delivered.push(delivery.summary(build, files, containers.copy(delivery).await?));
    }
    if !options.dry_run {
        clouds::publish(task, &mut cloud_images).await?;
        for delivery in &mut deliveries {
            delivery.placement.machine_images.extend(clouds::list(&cloud_images)?);
            delivery.commit(task, &documents).await?;
        }
    }
    let pointers = Pointers { task, deliveries: &deliveries, cloud_images: &cloud_images };
    if !options.dry_run {
        // The first look at the pointers may be hours old, and none is to move unless all may.
        pointers.check().await?;
        pointers.move_all().await?;
    }
    Ok(Promoted {
        version: build.record.version.clone(),
        build: build.record.build.to_string(),
        verified: task.key.is_some(),
        dry_run: options.dry_run,
        destinations: delivered,
        images: cloud_images.iter().map(|image| image.summary()).collect(),
        pointers: pointers.names(),
    })
}
