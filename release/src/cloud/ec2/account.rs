//! What the regions of one run share: each partition's credentials, and its list of regions.

use std::collections::BTreeMap;
use std::future;

use anyhow::Result;
use futures_util::stream::{FuturesUnordered, StreamExt};
use kbake_common::error::nearest;
use kbake_common::fail;
use kbake_common::transfers::Transfers;
use tokio::sync::Mutex;

use super::api::Api;
use super::settings::Ec2;
use super::values::{Profile, Region};
use crate::auth::aws::{CredentialChoice, Sdk};

/// Whether the account has opted in to each region of a partition.
type OptIns = BTreeMap<String, bool>;

/// The user's AWS accounts, of which there is one in each partition.
pub(super) struct Account {
    transfers: Transfers,
    profiles: Vec<Profile>,
    regions: Vec<Region>,
    credentials: Mutex<BTreeMap<&'static str, Sdk>>,
    /// `None` for a partition in which no region has answered.
    opt_ins: Mutex<BTreeMap<&'static str, Option<OptIns>>>,
}

impl Account {
    pub(super) fn new(transfers: &Transfers, settings: &Ec2) -> Self {
        Self {
            transfers: transfers.clone(),
            profiles: settings.profiles.clone(),
            regions: settings.regions.clone(),
            credentials: Mutex::default(),
            opt_ins: Mutex::default(),
        }
    }

    /// A client for `region`. A failure to load credentials is not cached for the partition,
    /// because STS refuses even valid keys in a region that the account has not opted in to.
    pub(super) async fn api(&self, region: &Region) -> Result<Api> {
        let partition = region.partition();
        let mut credentials = self.credentials.lock().await;
        if !credentials.contains_key(partition) {
            let profile = Profile::choose(&self.profiles, partition).map(str::to_owned);
            let choice = CredentialChoice { profile, region: Some(region.to_string()) };
            let services = ["Auto Scaling", "EBS", "EC2", "KMS", "SSM"];
            credentials.insert(partition, Sdk::load(&self.transfers, choice, &services).await?);
        }
        Ok(Api::new(&self.transfers, credentials[partition].clone(), region))
    }

    /// Fails if `region` does not exist, or if the account has not opted in to it.
    pub(super) async fn check_opted_in(&self, region: &Region) -> Result<()> {
        let partition = region.partition();
        let mut opt_ins = self.opt_ins.lock().await;
        if !opt_ins.contains_key(partition) {
            opt_ins.insert(partition, self.ask_for_opt_ins(partition).await);
        }
        // Without the list, the first real call to a bad region reports the problem.
        let Some(known) = &opt_ins[partition] else { return Ok(()) };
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

    /// Asks all the user's regions in `partition` and takes the first answer, as a bad region gives none.
    async fn ask_for_opt_ins(&self, partition: &str) -> Option<OptIns> {
        let answers = FuturesUnordered::new();
        for region in self.regions.iter().filter(|region| region.partition() == partition) {
            answers.push(async move { self.api(region).await.ok()?.regions().await });
        }
        answers.filter_map(future::ready).next().await
    }
}
