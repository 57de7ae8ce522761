//! Receipts: what a job has published, left at the destinations for reruns and for the last job.

use anyhow::Result;
use futures_util::future::try_join_all;
use kbake_common::digest::Digest;
use kbake_common::image::Architecture;
use kbake_common::reference::Reference;
use kbake_release::Item;
use serde::{Deserialize, Serialize};

use super::lock::BuildId;
use super::plan::Plan;
use super::{amis, stored};

#[derive(Serialize, Deserialize)]
pub(super) struct Receipt {
    build: BuildId,
    pub(super) job: String,
    pub(super) outputs: Outputs,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Outputs {
    /// At every destination.
    pub(super) files: Vec<Item>,
    pub(super) containers: Vec<Container>,
    pub(super) image: Option<NodeImage>,
    pub(super) amis: Option<amis::Record>,
    /// The digest of each disk that has formed a cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) clustered: Vec<Digest>,
}

/// An image in a registry.
#[derive(Serialize, Deserialize)]
pub(super) struct Container {
    pub(super) name: Reference,
    pub(super) digest: Digest,
    /// What it is a copy of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) source: Option<Reference>,
    /// A tag that builds share, which the last job moves to it.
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
    /// The raw disk's key, and its digest.
    pub(super) disk: String,
    pub(super) digest: Digest,
    pub(super) verified: bool,
}

/// What a look for a job's receipt showed.
pub(super) enum Standing {
    Good(Box<Receipt>),
    /// The job has not been done, or not for every destination.
    Absent,
    /// It lists something that is no longer there, as the text says.
    Stale(String),
}

impl Receipt {
    /// Comes last in a job, so that a receipt vouches only for what has arrived.
    pub(super) async fn leave(plan: &Plan, job: &str, outputs: Outputs) -> Result<Self> {
        let receipt = Self { build: plan.lock.build, job: job.to_owned(), outputs };
        let (key, text) = (key(plan, job), stored::render(&receipt)?);
        let shelves = plan.place.shelves.iter();
        try_join_all(shelves.map(|shelf| shelf.put(&key, &text, false, |_| Ok(())))).await?;
        Ok(receipt)
    }

    /// Reads the job's receipt, and looks at everything that it lists.
    pub(super) async fn find(plan: &Plan, job: &str) -> Result<Standing> {
        let (key, shelves) = (key(plan, job), &plan.place.shelves);
        let copies = try_join_all(shelves.iter().map(|shelf| shelf.read(&key))).await?;
        for copy in copies.iter().flatten() {
            stored::refuse_newer(copy, &key)?;
        }
        let Some(Some(bytes)) = copies.first().filter(|first| copies.iter().all(|it| it == *first))
        else {
            return Ok(Standing::Absent);
        };
        let receipt = stored::parse::<Self>(bytes, &key, "run the job again").ok();
        let Some(receipt) = receipt.filter(|it| it.build == plan.lock.build && it.job == job)
        else {
            return Ok(Standing::Stale(format!("{key} is damaged")));
        };
        Ok(match receipt.outputs.first_lacking(plan).await? {
            Some(lacking) => Standing::Stale(format!("{lacking} is missing or has changed")),
            None => Standing::Good(receipt.into()),
        })
    }
}

impl Outputs {
    async fn first_lacking(&self, plan: &Plan) -> Result<Option<String>> {
        let files = plan.place.shelves.iter().map(async |shelf| {
            let lacking = shelf.first_lacking(&self.files).await?;
            anyhow::Ok(lacking.map(|item| shelf.destination().locate(&item.key)))
        });
        let containers = self.containers.iter().map(async |Container { name, digest, .. }| {
            let found = plan.place.registries.digest_of(name).await?;
            anyhow::Ok((found != Some(*digest)).then(|| name.to_string()))
        });
        let (files, containers, ami) = tokio::try_join!(
            try_join_all(files),
            try_join_all(containers),
            amis::first_lacking(plan, self)
        )?;
        Ok(files.into_iter().chain(containers).chain([ami]).flatten().next())
    }
}

fn key(plan: &Plan, job: &str) -> String {
    format!("{}/receipts/{job}.json", plan.folder())
}
