//! EC2's calls on a trial's instance.

use anyhow::{Context, Result};
use aws_sdk_ec2::types::{
    Instance, InstanceMarketOptionsRequest, InstanceNetworkInterfaceSpecification, MarketType,
    ResourceType, ShutdownBehavior, TagSpecification,
};
use base64::prelude::{BASE64_STANDARD, Engine};
use kbake_common::error::Advise;

use super::{Api, PAGE, from_tags, to_filters, to_tags, word};
use crate::cloud::label::Tags;
use crate::cloud::trial::{Launch, MARK, Machine};
use crate::random;

/// What another type or zone may not meet.
const NO_ROOM: [&str; 4] = [
    "InsufficientInstanceCapacity",
    "InsufficientFreeAddressesInSubnet",
    "SpotMaxPriceTooLow",
    "Unsupported",
];
/// What none will get round, and the remedy.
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
/// What EC2 says for a while of a new instance, and in the end of one that was terminated.
const UNKNOWN: [&str; 1] = ["InvalidInstanceID.NotFound"];

pub(in crate::cloud::ec2) struct Subnet {
    pub(in crate::cloud::ec2) id: String,
    pub(in crate::cloud::ec2) zone: String,
}

/// One way to get an instance.
pub(in crate::cloud::ec2) struct Placement<'a> {
    pub(in crate::cloud::ec2) instance_type: &'a str,
    pub(in crate::cloud::ec2) subnet: String,
    pub(in crate::cloud::ec2) security_groups: &'a [String],
    pub(in crate::cloud::ec2) spot: bool,
}

impl Api {
    pub(in crate::cloud::ec2) async fn subnets(&self, filter: (&str, &str)) -> Result<Vec<Subnet>> {
        let call = self.ec2.describe_subnets().set_filters(to_filters(&[filter])).max_results(PAGE);
        let send = |token| call.clone().set_next_token(token).send();
        let found =
            self.list("ec2:DescribeSubnets", send, |it| (it.subnets, it.next_token)).await?;
        Ok(found
            .into_iter()
            .filter_map(|it| Some(Subnet { id: it.subnet_id?, zone: it.availability_zone? }))
            .collect())
    }

    /// The instance's id, or EC2's code for why there is no room for it.
    pub(in crate::cloud::ec2) async fn run_instance(
        &self,
        launch: &Launch,
        at: &Placement<'_>,
    ) -> Result<Result<String, String>> {
        let card = InstanceNetworkInterfaceSpecification::builder()
            .device_index(0)
            .subnet_id(&at.subnet)
            .set_groups(Some(at.security_groups.to_vec()).filter(|it| !it.is_empty()))
            .associate_public_ip_address(false)
            .delete_on_termination(true);
        let tags = Tags::from(["Name", MARK].map(|key| (key.to_owned(), launch.name.clone())));
        let tagged =
            |kind| TagSpecification::builder().resource_type(kind).set_tags(to_tags(&tags)).build();
        let spot = InstanceMarketOptionsRequest::builder().market_type(MarketType::Spot).build();
        let call = (self.ec2.run_instances().client_token(random::hex()?))
            .image_id(&launch.image)
            .instance_type(at.instance_type.into())
            .min_count(1)
            .max_count(1)
            .network_interfaces(card.build())
            .user_data(BASE64_STANDARD.encode(&launch.user_data))
            .instance_initiated_shutdown_behavior(ShutdownBehavior::Terminate)
            .set_instance_market_options(at.spot.then_some(spot))
            .tag_specifications(tagged(ResourceType::Instance))
            .tag_specifications(tagged(ResourceType::Volume));

        let codes = [&NO_ROOM[..], &OBSTACLES.map(|(code, _)| code)].concat();
        match self.call_expecting("ec2:RunInstances", &codes, || call.clone().send()).await? {
            Ok(reply) => reply
                .instances
                .and_then(|mut it| it.pop()?.instance_id)
                .context("EC2 gave no instance")
                .map(Ok),
            Err(refused) => match OBSTACLES.iter().find(|(code, _)| *code == refused.code) {
                Some((_, remedy)) => Err(refused.error.hint(*remedy)),
                None => Ok(Err(refused.code)),
            },
        }
    }

    async fn find_instances(&self, filter: (&str, &str)) -> Result<Vec<Instance>> {
        let call =
            self.ec2.describe_instances().set_filters(to_filters(&[filter])).max_results(PAGE);
        let send = |token| call.clone().set_next_token(token).send();
        let found =
            self.list("ec2:DescribeInstances", send, |it| (it.reservations, it.next_token)).await?;
        Ok(found.into_iter().flat_map(|it| it.instances.unwrap_or_default()).collect())
    }

    /// The instances of trials that are not yet on their way out.
    pub(in crate::cloud::ec2) async fn trial_instances(&self) -> Result<Vec<Machine>> {
        let live =
            self.find_instances(("tag-key", MARK)).await?.into_iter().filter(|it| !is_ending(it));
        Ok(live
            .filter_map(|it| {
                Some(Machine { id: it.instance_id?, name: from_tags(it.tags).remove(MARK)? })
            })
            .collect())
    }

    /// Why the instance has ended, if it has.
    pub(in crate::cloud::ec2) async fn why_ended(&self, id: &str) -> Result<Option<String>> {
        let ended = self.find_instances(("instance-id", id)).await?.pop().filter(is_ending);
        Ok(ended.map(|it| word(it.state_reason.and_then(|reason| reason.message))))
    }

    pub(in crate::cloud::ec2) async fn console(&self, id: &str) -> Result<String> {
        // Only Nitro has the latest output. The others post theirs some minutes after the boot.
        for latest in [Some(true), None] {
            let send = || self.ec2.get_console_output().instance_id(id).set_latest(latest).send();
            match self
                .call_expecting("ec2:GetConsoleOutput", &[UNKNOWN[0], "UnsupportedOperation"], send)
                .await?
            {
                Ok(reply) => {
                    return Ok(String::from_utf8_lossy(
                        &BASE64_STANDARD.decode(word(reply.output))?,
                    )
                    .into());
                }
                Err(refused) if refused.code == UNKNOWN[0] => break,
                Err(_) => {}
            }
        }
        Ok(String::new())
    }

    /// Whether EC2 knows the instance. From then on it is not billed, and its volume goes with it.
    pub(in crate::cloud::ec2) async fn terminate(&self, id: &str) -> Result<bool> {
        let send = || self.ec2.terminate_instances().instance_ids(id).send();
        Ok(self.call_expecting("ec2:TerminateInstances", &UNKNOWN, send).await?.is_ok())
    }
}

fn is_ending(instance: &Instance) -> bool {
    matches!(
        &*word(instance.state().and_then(|state| state.name())),
        "shutting-down" | "terminated"
    )
}
