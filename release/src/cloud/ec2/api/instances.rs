//! EC2's calls on a trial's instance.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use aws_sdk_ec2::types::{
    Filter, Instance, InstanceMarketOptionsRequest, InstanceNetworkInterfaceSpecification,
    MarketType, ResourceType, ShutdownBehavior,
};
use base64::prelude::{BASE64_STANDARD, Engine};
use kbake_common::error::Advise;

use super::{Api, PAGE, from_tags, tags_for, text_of, to_filters};
use crate::cloud::label::Tags;
use crate::cloud::trial::{Launch, MARK, Machine};
use crate::random;

/// Refusals after which another instance type or zone is worth trying.
const TRY_ANOTHER: [&str; 5] = [
    "InsufficientInstanceCapacity",
    "InsufficientFreeAddressesInSubnet",
    // An account on the Free plan gets this for a type that the plan does not allow.
    "InvalidParameterCombination",
    "SpotMaxPriceTooLow",
    "Unsupported",
];
/// Refusals that no other instance type or zone gets round, each with its remedy.
const OBSTACLES: [(&str, &str); 3] = [
    ("VcpuLimitExceeded", "stop some instances, or have AWS raise the quota"),
    (
        "MaxSpotInstanceCountExceeded",
        "have AWS raise the quota for spot instances, or try without one",
    ),
    (
        "AuthFailure.ServiceLinkedRoleCreationNotPermitted",
        "run `aws iam create-service-linked-role --aws-service-name spot.amazonaws.com` once",
    ),
];
/// EC2's code for an instance that is too new to be known, or was terminated long ago.
const UNKNOWN: [&str; 1] = ["InvalidInstanceID.NotFound"];

pub(in crate::cloud::ec2) struct Subnet {
    pub(crate) id: String,
    pub(crate) zone: String,
    pub(crate) vpc: String,
}

/// One combination of instance type and subnet to ask for.
pub(in crate::cloud::ec2) struct Placement {
    pub(crate) instance_type: String,
    pub(crate) subnet: String,
    pub(crate) security_groups: Vec<String>,
    pub(crate) spot: bool,
}

impl Api {
    pub(crate) async fn subnets(&self, filter: (&str, &str)) -> Result<Vec<Subnet>> {
        let call = self.ec2.describe_subnets().set_filters(to_filters(&[filter])).max_results(PAGE);
        let send = |token| call.clone().set_next_token(token).send();
        let found = self.list("ec2:DescribeSubnets", send, |page| (page.subnets, page.next_token));
        let convert = |subnet: aws_sdk_ec2::types::Subnet| {
            let (id, zone) = subnet.subnet_id.zip(subnet.availability_zone)?;
            Some(Subnet { id, zone, vpc: subnet.vpc_id? })
        };
        Ok(found.await?.into_iter().filter_map(convert).collect())
    }

    /// The VPC of each of these security groups that exists, or `None` if the credentials may not ask.
    pub(crate) async fn security_groups(
        &self,
        ids: &[String],
    ) -> Result<Option<BTreeMap<String, String>>> {
        // With a filter, an unknown id is left out of the reply instead of failing the call.
        let filter = Filter::builder().name("group-id").set_values(Some(ids.to_vec())).build();
        let send = || self.ec2.describe_security_groups().filters(filter.clone()).send();
        let reply = self
            .call_expecting("ec2:DescribeSecurityGroups", &["UnauthorizedOperation"], send)
            .await?;
        let Ok(reply) = reply else { return Ok(None) };
        let groups = reply.security_groups.into_iter().flatten();
        Ok(Some(groups.filter_map(|group| group.group_id.zip(group.vpc_id)).collect()))
    }

    /// Returns the instance's id, or EC2's error code if another placement is worth trying.
    pub(crate) async fn run_instance(
        &self,
        launch: &Launch,
        placement: &Placement,
    ) -> Result<Result<String, String>> {
        let card = InstanceNetworkInterfaceSpecification::builder()
            .device_index(0)
            .subnet_id(&placement.subnet)
            .set_groups(Some(placement.security_groups.clone()).filter(|groups| !groups.is_empty()))
            .associate_public_ip_address(false)
            .delete_on_termination(true);
        let tags = Tags::from(["Name", MARK].map(|key| (key.to_owned(), launch.name.clone())));
        let spot = InstanceMarketOptionsRequest::builder().market_type(MarketType::Spot).build();
        let call = (self.ec2.run_instances().client_token(random::hex()?))
            .image_id(&launch.image)
            .instance_type(placement.instance_type.as_str().into())
            .min_count(1)
            .max_count(1)
            .network_interfaces(card.build())
            .user_data(BASE64_STANDARD.encode(&launch.user_data))
            .instance_initiated_shutdown_behavior(ShutdownBehavior::Terminate)
            .set_instance_market_options(placement.spot.then_some(spot))
            .tag_specifications(tags_for(ResourceType::Instance, &tags))
            .tag_specifications(tags_for(ResourceType::Volume, &tags));

        let codes = [&TRY_ANOTHER[..], &OBSTACLES.map(|(code, _)| code)].concat();
        match self.call_expecting("ec2:RunInstances", &codes, || call.clone().send()).await? {
            Ok(reply) => reply
                .instances
                .and_then(|mut instances| instances.pop()?.instance_id)
                .context("EC2 gave no instance")
                .map(Ok),
            Err(refused) => match OBSTACLES.iter().find(|(code, _)| *code == refused.code) {
                Some((_, remedy)) => Err(refused.error.hint(*remedy)),
                None => Ok(Err(refused.code)),
            },
        }
    }

    /// The instances that match `filters`, including those that were terminated lately.
    pub(super) async fn find_instances(&self, filters: &[(&str, &str)]) -> Result<Vec<Instance>> {
        let call = self.ec2.describe_instances().set_filters(to_filters(filters)).max_results(PAGE);
        let send = |token| call.clone().set_next_token(token).send();
        let groups =
            self.list("ec2:DescribeInstances", send, |page| (page.reservations, page.next_token));
        Ok(groups.await?.into_iter().filter_map(|group| group.instances).flatten().collect())
    }

    /// The instances of trials that are not terminated or shutting down.
    pub(crate) async fn trial_instances(&self) -> Result<Vec<Machine>> {
        let mut instances = self.find_instances(&[("tag-key", MARK)]).await?;
        instances.retain(|instance| !is_ending(instance));
        let convert = |instance: Instance| {
            let name = from_tags(instance.tags).remove(MARK)?;
            Some(Machine { id: instance.instance_id?, name })
        };
        Ok(instances.into_iter().filter_map(convert).collect())
    }

    /// Why the instance has ended, if it has.
    pub(crate) async fn why_ended(&self, id: &str) -> Result<Option<String>> {
        let ended = self.find_instances(&[("instance-id", id)]).await?.pop().filter(is_ending);
        Ok(ended.map(|instance| text_of(instance.state_reason.and_then(|reason| reason.message))))
    }

    pub(crate) async fn console(&self, id: &str) -> Result<String> {
        // Only Nitro instances support `latest`. The others show their output some minutes after the boot.
        for latest in [Some(true), None] {
            let send = || self.ec2.get_console_output().instance_id(id).set_latest(latest).send();
            match self
                .call_expecting("ec2:GetConsoleOutput", &[UNKNOWN[0], "UnsupportedOperation"], send)
                .await?
            {
                Ok(reply) => {
                    // EC2 may wrap the base64 over several lines.
                    let encoded: String = text_of(reply.output).split_whitespace().collect();
                    return Ok(String::from_utf8_lossy(&BASE64_STANDARD.decode(encoded)?).into());
                }
                Err(refused) if refused.code == UNKNOWN[0] => break,
                Err(_) => {}
            }
        }
        Ok(String::new())
    }

    /// Terminates the instance, which deletes its volume. Returns `false` if EC2 does not know the instance.
    pub(crate) async fn terminate(&self, id: &str) -> Result<bool> {
        let send = || self.ec2.terminate_instances().instance_ids(id).send();
        Ok(self.call_expecting("ec2:TerminateInstances", &UNKNOWN, send).await?.is_ok())
    }
}

/// Whether the instance is terminated or about to be. It can then never run again.
pub(super) fn is_ending(instance: &Instance) -> bool {
    let state = text_of(instance.state().and_then(|state| state.name()));
    state == "shutting-down" || state == "terminated"
}
