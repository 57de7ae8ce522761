//! Where one store's copy of a build has its container images, machine images and markers.
//!
//! `release.json` is signed, so it says for ever where the build was first published. A promotion
//! stores what differs at its destination in `promotion.json`, beside `release.json`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::reference::Reference;
use kbake_release::Item;
use serde::{Deserialize, Serialize};

use super::inventory::{Source, split_key, version_of_pointer};
use super::record::{RESTORE, Record, check_inside};
use crate::pipeline::receipt::{Container, Receipt};
use crate::pipeline::stored;
use crate::pipeline::target::MachineImage;

pub(super) const FILE: &str = "promotion.json";
/// The OCI layout, in the build's folder, that carries its container images.
pub(super) const ARCHIVE: &str = "containers";
/// The folder, beside `addons`, of the manifests that have a destination's own names.
pub(super) const SITE: &str = "site";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Placement {
    pub(super) containers: Vec<PlacedContainer>,
    /// The manifests under [`SITE`].
    pub(super) manifests: Vec<Item>,
    /// By the cloud's key in `release.json`.
    pub(super) machine_images: BTreeMap<String, Vec<MachineImage>>,
    /// The version that each marker holds, by its key.
    pub(super) markers: BTreeMap<String, String>,
}

/// One copy of a container image or a chart.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct PlacedContainer {
    /// Its name in `release.json`.
    pub(super) original: Reference,
    /// The job of the addons that it belongs to, if it belongs to one.
    pub(super) job: Option<String>,
    pub(super) name: Reference,
    pub(super) digest: Digest,
    /// hyperkube's version tag.
    pub(super) pointer: Option<Reference>,
    pub(super) holder: Holder,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Holder {
    /// A registry that goes with this store. A promotion to the store moves its tags.
    OwnRegistry,
    /// A registry that others fill, such as staging's. A promotion only looks into it.
    OtherRegistry,
    /// The [`ARCHIVE`].
    Archive,
}

impl Placement {
    /// Reads the build's `promotion.json`. Without one, the build is where `record` says.
    pub(super) async fn read(source: &Source, record: &Record) -> Result<Self> {
        let key = format!("{}/{FILE}", record.folder());
        let Some(bytes) = source.store.read(&key).await? else {
            return Self::as_released(source, record).await;
        };
        let location = source.store.destination().locate(&key);
        let placement: Self = stored::parse(&bytes, &location, RESTORE)?;
        let fits = placement.validate(record);
        fits.with_context(|| format!("{location} does not fit release.json")).hint(RESTORE)?;
        Ok(placement)
    }

    async fn as_released(source: &Source, record: &Record) -> Result<Self> {
        let jobs = addon_jobs_of_containers(source, record).await?;
        let mut containers = BTreeSet::new();
        for Container { name, digest, pointer, .. } in &record.containers {
            let jobs = jobs.get(name).cloned().unwrap_or_else(|| vec![None]);
            containers.extend(jobs.into_iter().map(|job| PlacedContainer {
                original: name.clone(),
                job,
                name: name.clone(),
                digest: *digest,
                pointer: pointer.clone(),
                holder: Holder::OwnRegistry,
            }));
        }
        Ok(Self {
            containers: containers.into_iter().collect(),
            manifests: Vec::new(),
            machine_images: record.machine_images(source.clouds)?,
            markers: record.markers(),
        })
    }

    /// The file is not signed, so it may say where an image is, and never what is in it.
    fn validate(&self, record: &Record) -> Result<()> {
        let released =
            BTreeSet::from_iter(record.containers.iter().map(|it| (&it.name, it.digest)));
        let placed =
            BTreeSet::from_iter(self.containers.iter().map(|it| (&it.original, it.digest)));
        ensure!(placed == released, "it lists other container images");
        for image in self.machine_images.values().flatten() {
            let is_released = record.images.iter().any(|node| node.digest == image.digest);
            ensure!(is_released, "{} holds another disk", image.id);
        }
        for (key, version) in &self.markers {
            let path = key.trim_start_matches("./");
            let is_taken = split_key(path).is_some() || version_of_pointer(path).is_some();
            let is_own = record.versions().contains(&version.as_str());
            ensure!(is_own && !is_taken, "{key}={version} cannot be a marker of this build");
        }
        for item in &self.manifests {
            check_inside(item, record.build)?;
            let folder = split_key(&item.key).and_then(|(.., path)| path.split('/').next());
            ensure!(folder == Some(SITE), "it lists {}, outside {SITE}/", item.key);
        }
        Ok(())
    }

    pub(super) fn held_by(&self, holder: Holder) -> impl Iterator<Item = &PlacedContainer> {
        self.containers.iter().filter(move |container| container.holder == holder)
    }
}

/// The addons' jobs that have mirrored each image, which only their receipts say.
async fn addon_jobs_of_containers(
    source: &Source,
    record: &Record,
) -> Result<BTreeMap<Reference, Vec<Option<String>>>> {
    let mut jobs = BTreeMap::<_, Vec<_>>::new();
    let all = record.files.iter().map(|file| &*file.job);
    for job in BTreeSet::from_iter(all.filter(|job| is_addon_job(job))) {
        let key = format!("{}/receipts/{job}.json", record.folder());
        let bytes = source.store.read(&key).await?.unwrap_or_default();
        // A lost receipt only keeps a promotion from telling the regions' images apart.
        let Ok(receipt) = stored::parse::<Receipt>(&bytes, &key, RESTORE) else { continue };
        for container in receipt.outputs.containers {
            jobs.entry(container.name).or_default().push(Some(job.to_owned()));
        }
    }
    Ok(jobs)
}

pub(super) fn is_addon_job(job: &str) -> bool {
    (job == "addons" || job.starts_with("addons-")) && !job.contains('/')
}
