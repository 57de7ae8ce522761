//! The client that all calls on AMIs go through.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use kbake_common::transfers::Transfers;
use tokio::sync::Mutex;

use super::api::Api;
use super::{Profile, Region, Trial};
use crate::auth::aws::{Sdk, Source};

/// The AMIs of the user's AWS accounts, one account in each partition.
pub struct Amis {
    pub(super) transfers: Transfers,
    /// In place of the one in an image's folder.
    pub(super) raw_disk: Option<PathBuf>,
    pub(super) trial: Option<Trial>,
    profiles: Vec<Profile>,
    partitions: Mutex<BTreeMap<&'static str, Sdk>>,
}

impl Amis {
    /// Loads and asks nothing yet. The limit on jobs bounds the blocks in flight, and 64 suit EBS.
    pub fn new(transfers: &Transfers, profiles: &[Profile]) -> Self {
        let (transfers, profiles) = (transfers.clone(), profiles.to_vec());
        Self { transfers, raw_disk: None, trial: None, profiles, partitions: Mutex::default() }
    }

    /// The same, reading the raw disk from `path`, as for a folder that has it only in another format.
    #[must_use]
    pub fn with_raw_disk(self, path: &Path) -> Self {
        Self { raw_disk: Some(path.to_owned()), ..self }
    }

    /// The same, but publishing shares nothing until the image has passed `trial` in the first
    /// region of each partition.
    #[must_use]
    pub fn with_trial(self, trial: Trial) -> Self {
        Self { trial: Some(trial), ..self }
    }

    /// A failure is not kept for the partition: STS refuses the best of keys in a region that the
    /// account has not opted in to.
    pub(super) async fn api(&self, region: &Region) -> Result<Api> {
        let (mut partitions, partition) = (self.partitions.lock().await, region.partition());
        if !partitions.contains_key(partition) {
            let profile = Profile::choose(&self.profiles, partition).map(str::to_owned);
            let source = Source { profile, region: Some(region.to_string()) };
            let sdk =
                Sdk::load(&self.transfers, source, &["Auto Scaling", "EBS", "EC2", "KMS", "SSM"])
                    .await?;
            partitions.insert(partition, sdk);
        }
        Ok(Api::new(&self.transfers, partitions[partition].clone(), region))
    }
}

/// `regions` in their order, without repeats.
pub(super) fn distinct(regions: &[Region]) -> impl Iterator<Item = &Region> {
    regions.iter().enumerate().filter(|(at, it)| !regions[..*at].contains(it)).map(|(_, it)| it)
}
