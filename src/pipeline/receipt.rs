//! A receipt lists what one job has published. It is stored at every destination, where a rerun and
//! the job `finish` read it.

use std::collections::BTreeMap;

use anyhow::Result;
use futures_util::future::try_join_all;
use kbake_common::architecture::Architecture;
use kbake_common::digest::Digest;
use kbake_common::fail;
use kbake_common::reference::Reference;
use kbake_release::Item;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::build::Build;
use super::lock::BuildId;
use super::origin::Origin;
use super::stored;
use super::target::{ImageId, Target, TargetKind};

#[derive(Serialize, Deserialize)]
pub(super) struct Receipt {
    build: BuildId,
    pub(super) job: String,
    pub(super) outputs: Outputs,
    #[serde(default, skip_serializing_if = "Origin::is_unknown")]
    pub(super) origin: Origin,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Outputs {
    /// The files, each of which is at every destination.
    pub(super) files: Vec<Item>,
    pub(super) containers: Vec<Container>,
    pub(super) image: Option<NodeImage>,
    /// The image as each cloud has published it, by the cloud's key. It is null for a cloud that is
    /// not used.
    #[serde(flatten)]
    pub(super) targets: BTreeMap<String, Value>,
    /// The digest of each disk that has formed a cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) clustered: Vec<Digest>,
}

/// An image in a registry.
#[derive(Serialize, Deserialize)]
pub(super) struct Container {
    pub(super) name: Reference,
    /// The digest of its manifest.
    pub(super) digest: Digest,
    /// The image that it was mirrored from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) source: Option<Reference>,
    /// The version's tag, such as `v1.32.3`, which the job `finish` moves to this image.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) pointer: Option<Reference>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct NodeImage {
    pub(super) name: String,
    pub(super) distro: String,
    pub(super) architecture: Architecture,
    pub(super) kubernetes: String,
    pub(super) kernel: String,
    pub(super) runtime: String,
    /// The key at a destination of the disk, in the first of its formats.
    pub(super) disk: String,
    /// The digest of the raw disk.
    pub(super) digest: Digest,
    pub(super) verified: bool,
}

/// The result of looking for a job's receipt.
pub(super) enum Lookup {
    Good(Box<Receipt>),
    /// The job has not been done, or not for every destination.
    Absent,
    /// The receipt is damaged, or lists something that is no longer published. The text says which.
    Stale(String),
}

impl Receipt {
    /// Stores the receipt at every destination. Call it last in a job, once all of `outputs` is
    /// published.
    pub(super) async fn leave(build: &Build, job: &str, mut outputs: Outputs) -> Result<Self> {
        for kind in build.context.target_kinds {
            outputs.targets.entry(kind.key.to_owned()).or_default();
        }
        let receipt =
            Self { build: build.id(), job: job.to_owned(), outputs, origin: Origin::of_this_run() };
        let (key, text) = (key(build, job), stored::render(&receipt)?);
        let puts = build.context.stores.iter().map(async |store| {
            // A short secret could be guessed from its digest, so the receipt is as private as its files.
            let readers = store.readers_of(&receipt.outputs.files)?;
            store.put(&key, &text, readers, false, |_| Ok(())).await
        });
        try_join_all(puts).await?;
        Ok(receipt)
    }

    /// Fails if the receipt has gone since it was read or left. `kbake builds prune` removes the
    /// receipts of an abandoned build first, and may have done so while this run was resuming it.
    pub(super) async fn check_stored(&self, build: &Build) -> Result<()> {
        let key = key(build, &self.job);
        for store in &build.context.stores {
            if store.read(&key).await?.is_none() {
                fail!("{} was removed during this run, so no pointer has moved", store.destination().locate(&key);
                    "run again, to publish what is missing");
            }
        }
        Ok(())
    }

    /// Reads the job's receipt, and checks that everything that it lists is still published.
    pub(super) async fn find(build: &Build, job: &str) -> Result<Lookup> {
        let (key, stores) = (key(build, job), &build.context.stores);
        let copies = try_join_all(stores.iter().map(|store| store.read(&key))).await?;
        for copy in copies.iter().flatten() {
            stored::refuse_newer(copy, &key)?;
        }
        let Some(Some(bytes)) = copies.first().filter(|first| copies.iter().all(|it| it == *first))
        else {
            return Ok(Lookup::Absent);
        };
        let receipt = stored::parse::<Self>(bytes, &key, "run the job again").ok();
        let Some(receipt) = receipt.filter(|it| it.build == build.id() && it.job == job) else {
            return Ok(Lookup::Stale(format!("{key} is damaged")));
        };
        Ok(match receipt.outputs.first_lacking(build).await? {
            Some(lacking) => Lookup::Stale(format!("{lacking} is missing or has changed")),
            None => Lookup::Good(receipt.into()),
        })
    }
}

/// A job's image as one cloud has published it.
pub(super) struct Published<'a> {
    pub(super) kind: &'static TargetKind,
    pub(super) target: &'a dyn Target,
    pub(super) image: ImageId,
    pub(super) value: &'a Value,
}

impl Outputs {
    pub(super) fn published<'a>(&'a self, build: &'a Build) -> impl Iterator<Item = Published<'a>> {
        build.context.targets.iter().filter_map(|(kind, target)| {
            let value = self.targets.get(kind.key).filter(|value| !value.is_null())?;
            let NodeImage { name, kubernetes, .. } = self.image.as_ref()?;
            Some(Published { kind, target: &**target, image: build.image(name, kubernetes), value })
        })
    }

    async fn first_lacking(&self, build: &Build) -> Result<Option<String>> {
        let files = build.context.stores.iter().map(async |store| {
            let lacking = store.first_lacking(&self.files).await?;
            anyhow::Ok(lacking.map(|item| store.destination().locate(&item.key)))
        });
        let containers = self.containers.iter().map(async |Container { name, digest, .. }| {
            let found = build.context.registries.digest_of(name).await?;
            anyhow::Ok((found != Some(*digest)).then(|| name.to_string()))
        });
        let images = self
            .published(build)
            .map(async |it| it.target.first_missing(&it.image, it.value).await);
        let (files, containers, images) =
            tokio::try_join!(try_join_all(files), try_join_all(containers), try_join_all(images))?;
        Ok(files.into_iter().chain(containers).chain(images).flatten().next())
    }
}

fn key(build: &Build, job: &str) -> String {
    format!("{}/receipts/{job}.json", build.folder())
}
