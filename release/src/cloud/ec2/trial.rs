//! The trial's instance on EC2: which instance types to ask for, in which subnets, and in what order.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail};
use async_trait::async_trait;
use itertools::Itertools;
use kbake_common::{fail, reject};
use parking_lot::Mutex;

use super::api::{Api, Placement, Subnet};
use super::fit::{BootNeeds, obstacles};
use super::settings::TrialInstance;
use crate::cloud::trial::{Launch, Machine, Machines};
use crate::setting_names::{INSTANCE_TYPE, SECURITY_GROUP, SUBNET};
use crate::wait::{LAG, until};

/// The first three are allowed on AWS's Free plan. m4.large is for an image without ENA or NVMe drivers.
const DEFAULT_TYPES: [&str; 9] = [
    "t3.small",
    "t4g.small",
    "m7i-flex.large",
    "t3.medium",
    "m5.large",
    "m6i.large",
    "m4.large",
    "t4g.medium",
    "m6g.large",
];
/// How long kbake keeps asking for a spot instance. EC2 refuses each request at once if it has none.
const SPOT_PATIENCE: Duration = Duration::from_mins(15);

pub(super) struct Instances<'a> {
    api: &'a Api,
    /// Each instance type in each subnet whose zone offers it, in the order in which they are tried.
    placements: Vec<Placement>,
    /// For how long the placements are tried again when EC2 has no capacity.
    patience: Duration,
}

impl<'a> Instances<'a> {
    /// Fails unless one of the instance types can boot the image in one of the subnets.
    pub(super) async fn check(
        api: &'a Api,
        settings: &TrialInstance,
        needs: &BootNeeds,
    ) -> Result<Self> {
        let (mut subnets, known_types, offerings) =
            tokio::try_join!(subnets(api, settings), api.instance_types(), api.offerings())?;
        let security_groups = security_groups(api, settings, &mut subnets).await?;
        let mut wanted_types = Vec::from_iter(settings.instance_types.iter().map(String::as_str));
        if wanted_types.is_empty() {
            wanted_types = DEFAULT_TYPES.into();
        }

        let mut placements = Vec::new();
        for &name in &wanted_types {
            if !known_types
                .iter()
                .any(|known| known.name == name && obstacles(needs, known).is_empty())
            {
                continue;
            }
            for subnet in &subnets {
                if offerings.get(&subnet.zone).is_some_and(|offered| offered.contains(name)) {
                    placements.push(Placement {
                        instance_type: name.to_owned(),
                        subnet: subnet.id.clone(),
                        security_groups: security_groups.clone(),
                        spot: settings.spot,
                    });
                }
            }
        }
        if placements.is_empty() {
            reject!("none of {} can boot this image in the zones of the subnets", wanted_types.join(", ");
                "`kbake ami check` says why, and names a type for {INSTANCE_TYPE}");
        }
        let patience = if settings.spot { SPOT_PATIENCE } else { Duration::ZERO };
        Ok(Self { api, placements, patience })
    }
}

/// The user's subnets that are in this region, or else the default VPC's. The others may be for another partition.
async fn subnets(api: &Api, settings: &TrialInstance) -> Result<Vec<Subnet>> {
    let region = &api.region;
    let mut subnets = Vec::new();
    for id in &settings.subnets {
        subnets.extend(api.subnets(("subnet-id", id)).await?);
    }
    if settings.subnets.is_empty() {
        subnets = api.subnets(("default-for-az", "true")).await?;
        subnets.sort_by(|one, other| one.zone.cmp(&other.zone));
    }
    if subnets.is_empty() {
        let lacking =
            if settings.subnets.is_empty() { "no default VPC" } else { "none of those subnets" };
        reject!("{region} has {lacking}"; "give {SUBNET} with the id of one in {region}, where the trial runs");
    }
    Ok(subnets)
}

/// The user's security groups that are in this region. It drops the `subnets` that are in another VPC than those.
async fn security_groups(
    api: &Api,
    settings: &TrialInstance,
    subnets: &mut Vec<Subnet>,
) -> Result<Vec<String>> {
    let wanted = &settings.security_groups;
    if let Some(group) = wanted.iter().find(|group| !group.starts_with("sg-")) {
        reject!("{group:?} is not a security group's id"; "give {SECURITY_GROUP} with one that starts with sg-");
    }
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    // If the policy does not allow the look-up, EC2 itself checks the groups when it starts the instance.
    let Some(vpc_by_group) = api.security_groups(wanted).await? else { return Ok(wanted.clone()) };
    if vpc_by_group.is_empty() {
        reject!("{} has none of the security groups {}", api.region, wanted.join(", ");
            "give {SECURITY_GROUP} with the id of one in {}, where the trial runs", api.region);
    }
    subnets.retain(|subnet| vpc_by_group.values().all(|vpc| *vpc == subnet.vpc));
    if subnets.is_empty() {
        reject!("the security groups are not all in the VPC of the trial's subnets";
            "give {SUBNET} and {SECURITY_GROUP} from one VPC");
    }
    Ok(vpc_by_group.into_keys().collect())
}

#[async_trait]
impl Machines for Instances<'_> {
    async fn trials(&self) -> Result<Vec<Machine>> {
        self.api.trial_instances().await
    }

    async fn start(&self, launch: &Launch) -> Result<String> {
        let refusals = Mutex::new(BTreeSet::new());
        let try_each_placement = || async {
            for placement in &self.placements {
                let refusal = match self.api.run_instance(launch, placement).await? {
                    Ok(id) => return Ok(Some(id)),
                    Err(refusal) => refusal,
                };
                let Placement { instance_type, subnet, .. } = placement;
                self.api.progress().detail(&format!("no {instance_type} in {subnet}: {refusal}"));
                refusals.lock().insert(refusal);
            }
            Ok(None)
        };
        let Some(id) = until(self.patience, try_each_placement).await? else {
            let refusals = refusals.into_inner().iter().join(", ");
            fail!("EC2 has no room for any of the instance types, or does not allow them: {refusals}";
                "try later, or give more with {INSTANCE_TYPE} or {SUBNET}");
        };
        Ok(id)
    }

    async fn console(&self, id: &str) -> Result<String> {
        if let Some(reason) = self.api.why_ended(id).await? {
            bail!("its instance has ended: {reason}");
        }
        self.api.console(id).await
    }

    async fn remove(&self, id: &str) -> Result<()> {
        // EC2 may not know a new instance yet, so the call is repeated for a while.
        let terminate = || async { Ok(self.api.terminate(id).await?.then_some(())) };
        until(LAG, terminate).await.map(drop)
    }
}
