//! A trial on EC2: which instance types to ask for in which zones, and in what order.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use kbake_common::{fail, reject};

use super::api::{Api, Placement, Subnet};
use super::fit::{Guest, obstacles};
use super::model::Ami;
use super::{Amis, Region, Trial};
use crate::cloud::trial::{self, Launch, Machine, Machines};
use crate::cloud::{Tested, label};
use crate::setting_names::{INSTANCE_TYPE, SECURITY_GROUP, SUBNET};
use crate::wait::{LAG, until};

impl Amis {
    /// Starts an instance from one of kbake's AMIs, and terminates it again.
    ///
    /// It fails unless the instance shows that it is a sound node. A dry run only checks.
    pub async fn test(
        &self,
        region: &Region,
        id: &str,
        trial: &Trial,
        dry_run: bool,
    ) -> Result<Tested> {
        let api = self.api(region).await?;
        let found = if id.starts_with("ami-") { api.image(id).await? } else { None };
        let Some(ami) = found.filter(|it| it.label().is_some()) else {
            reject!("this account has no {id} of kbake's in {region}"; "an AMI has another id in each region: see `kbake ami list`");
        };
        if !ami.is_available() {
            fail!("{id} is {}", ami.state; "publish it again");
        }
        let placements = placements(&api, trial, &Guest::new(&ami.traits, &ami.tags)).await?;
        if dry_run {
            return Ok(Tested::planned(id));
        }
        run(&api, trial, &placements, &ami).await
    }
}

/// Each type in each subnet whose zone offers it, in the order in which they are tried.
pub(super) async fn placements<'a>(
    api: &Api,
    trial: &'a Trial,
    guest: &Guest,
) -> Result<Vec<Placement<'a>>> {
    if let Some(group) = trial.security_groups.iter().find(|it| !it.starts_with("sg-")) {
        reject!("{group:?} is not a security group's id"; "give {SECURITY_GROUP} with one that starts with sg-");
    }
    let (subnets, known, offerings) =
        tokio::try_join!(subnets(api, trial), api.instance_types(), api.offerings())?;
    let can_boot = |name: &&String| {
        known.iter().any(|it| it.name == **name && obstacles(guest, it).is_empty())
    };
    let mut placements = Vec::new();
    for instance_type in trial.instance_types.iter().filter(can_boot) {
        let is_offered = |it: &&Subnet| {
            offerings.get(&it.zone).is_some_and(|types| types.contains(instance_type))
        };
        for subnet in subnets.iter().filter(is_offered) {
            let (subnet, security_groups) = (subnet.id.clone(), &*trial.security_groups);
            placements.push(Placement { instance_type, subnet, security_groups, spot: trial.spot });
        }
    }
    if placements.is_empty() {
        reject!("none of {} can boot this image in the zones of the subnets", trial.instance_types.join(", ");
            "`kbake ami check` says why, and names a type for {INSTANCE_TYPE}");
    }
    Ok(placements)
}

/// Those of the user's that are in this region, since the others may be for another partition.
async fn subnets(api: &Api, trial: &Trial) -> Result<Vec<Subnet>> {
    let (region, mut subnets) = (&api.region, Vec::new());
    for id in &trial.subnets {
        subnets.extend(api.subnets(("subnet-id", id)).await?);
    }
    if trial.subnets.is_empty() {
        subnets = api.subnets(("default-for-az", "true")).await?;
        subnets.sort_by(|one, other| one.zone.cmp(&other.zone));
    }
    if subnets.is_empty() {
        let lacking =
            if trial.subnets.is_empty() { "no default VPC" } else { "none of those subnets" };
        reject!("{region} has {lacking}"; "give {SUBNET} with the id of one in {region}, where the trial runs");
    }
    Ok(subnets)
}

/// Tries `ami`, and marks it as tested if that goes well.
pub(super) async fn run(
    api: &Api,
    trial: &Trial,
    placements: &[Placement<'_>],
    ami: &Ami,
) -> Result<Tested> {
    let label = ami.label().context("the image has lost kbake's tags")?;
    let patience = if trial.spot { trial.spot_timeout } else { Duration::ZERO };
    let instances = Instances { api, placements, patience };
    let tested = trial::run(&instances, (&ami.id, &label), trial.timeout, api.progress()).await?;
    api.tag(std::slice::from_ref(&ami.id), &label::tested()).await?;
    Ok(tested)
}

struct Instances<'a> {
    api: &'a Api,
    placements: &'a [Placement<'a>],
    /// For how long the placements are tried again. A request for a spot instance cannot wait itself.
    patience: Duration,
}

#[async_trait]
impl Machines for Instances<'_> {
    async fn trials(&self) -> Result<Vec<Machine>> {
        self.api.trial_instances().await
    }

    async fn start(&self, launch: &Launch) -> Result<String> {
        let codes = Mutex::new(BTreeSet::new());
        let round = || async {
            for at in self.placements {
                let code = match self.api.run_instance(launch, at).await? {
                    Ok(id) => return Ok(Some(id)),
                    Err(code) => code,
                };
                self.api
                    .progress()
                    .detail(&format!("no {} in {}: {code}", at.instance_type, at.subnet));
                codes.lock().expect("no holder panics").insert(code);
            }
            Ok(None)
        };
        let Some(id) = until(self.patience, round).await? else {
            let codes = Vec::from_iter(codes.into_inner().expect("no holder panics")).join(", ");
            fail!("EC2 has no room for any of the instance types: {codes}"; "try later, or give more with {INSTANCE_TYPE} or {SUBNET}");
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
        let terminate = || async { Ok(self.api.terminate(id).await?.then_some(())) };
        until(LAG, terminate).await.map(drop)
    }
}
