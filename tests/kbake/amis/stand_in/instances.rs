//! EC2's calls on instances and subnets. Each zone has a subnet in the default VPC, and one in the user's own.

use std::os::fd::AsRawFd;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::account::TYPES;
use super::cloud::{Cloud, Started, Tags};
use super::http::{Answer, Refusal, require};
use super::query::{Query, node, set, tag_set, text};
use crate::support::platform;
use crate::support::trial::{Machine, from_base64};

const SUBNETS: [&str; 4] = ["subnet-default-a", "subnet-default-b", "subnet-own-a", "subnet-own-b"];
const SECURITY_GROUPS: [&str; 2] = ["sg-default", "sg-own"];
const FREE_PLAN: [&str; 6] =
    ["t3.micro", "t3.small", "t4g.micro", "t4g.small", "c7i-flex.large", "m7i-flex.large"];

/// The VPC of a subnet or a security group.
fn vpc(id: &str) -> &'static str {
    if id.contains("default") { "vpc-default" } else { "vpc-own" }
}

/// Base64 in lines of 76 characters, as in the sample reply of AWS's reference.
fn wrapped_base64(text: String) -> String {
    let lines = text.as_bytes().chunks(57).map(|line| BASE64_STANDARD.encode(line));
    Vec::from_iter(lines).join("\n")
}

pub(super) fn answer(cloud: &mut Cloud, name: &str, action: &str, query: &mut Query) -> Answer {
    if action == "RunInstances" {
        return run(cloud, name, query);
    }
    let (region, no_tags) = (cloud.region(name), Tags::new());
    let unknown = || Refusal(400, "InvalidInstanceID.NotFound", "no such instance".to_owned());
    Ok(match action {
        "DescribeSubnets" => {
            let passes = query.filter(["subnet-id", "default-for-az"])?;
            let (ids, next) = query.page(SUBNETS.map(str::to_owned), 1000)?;
            let is_default =
                |id: &str| (id.contains("default") && !region.lacks_default_vpc).to_string();
            let found = ids.iter().filter(|id| passes(&no_tags, [id, &is_default(id)]));
            let zone = |id: &str| format!("{name}{}", &id[id.len() - 1..]);
            set(
                "subnetSet",
                found.map(|id| {
                    text("subnetId", id)
                        + &text("availabilityZone", zone(id))
                        + &text("vpcId", vpc(id))
                }),
            ) + &next
        }
        "DescribeSecurityGroups" => {
            let passes = query.filter(["group-id"])?;
            let found = SECURITY_GROUPS.into_iter().filter(|id| passes(&no_tags, [id]));
            set("securityGroupInfo", found.map(|id| text("groupId", id) + &text("vpcId", vpc(id))))
        }
        "DescribeInstances" => {
            let passes = query.filter(["instance-id"])?;
            let (ids, next) = query.page(region.instances.keys().cloned(), 1000)?;
            let tags = |id: &str| region.started.get(id).map_or(&no_tags, |it| &it.tags);
            let reservation = |id: &String| {
                let (image, state) = &region.instances[id];
                let state = node("instanceState", text("name", state));
                set(
                    "instancesSet",
                    [text("instanceId", id)
                        + &text("imageId", image)
                        + &state
                        + &tag_set(tags(id))],
                )
            };
            set("reservationSet", ids.iter().filter(|id| passes(tags(id), [id])).map(reservation))
                + &next
        }
        "GetConsoleOutput" => {
            let started = region.started.get_mut(&query.need("InstanceId")?).ok_or_else(unknown)?;
            let latest = query.flag("Latest");
            require(
                started.is_nitro || !latest,
                "UnsupportedOperation",
                "only Nitro has the latest",
            )?;
            // Without `Latest`, a Nitro instance shows nothing for minutes.
            let printed = started
                .machine
                .as_mut()
                .and_then(Machine::console)
                .filter(|_| latest == started.is_nitro);
            let encode = |text| {
                if region.wraps_console {
                    wrapped_base64(text)
                } else {
                    BASE64_STANDARD.encode(text)
                }
            };
            printed.map(|it| text("output", encode(it))).unwrap_or_default()
        }
        _ => {
            for id in query.list("InstanceId") {
                region.started.get_mut(&id).ok_or_else(unknown)?.machine = None;
                region.instances.get_mut(&id).unwrap().1 = "terminated";
            }
            String::new()
        }
    })
}

fn run(cloud: &mut Cloud, name: &str, query: &mut Query) -> Answer {
    let (id, behaviour, token) = (cloud.new_id("i"), cloud.behaviour, query.need("ClientToken")?);
    let volume = cloud
        .volume
        .as_ref()
        .map(|it| format!("/proc/{}/fd/{}", std::process::id(), it.as_raw_fd()));
    let (region, fingerprint) = (cloud.region(name), query.fingerprint());
    let (image, kind, subnet) = (
        query.need("ImageId")?,
        query.need("InstanceType")?,
        query.need("NetworkInterface.1.SubnetId")?,
    );
    let market =
        query.take("InstanceMarketOptions.MarketType").unwrap_or_else(|| "on-demand".to_owned());
    let (user_data, mut tags) =
        (query.need("UserData")?, query.tag_specifications(&["instance", "volume"])?);
    let user_data = from_base64(&user_data);
    for group in query.list("NetworkInterface.1.SecurityGroupId") {
        require(SECURITY_GROUPS.contains(&&*group), "InvalidGroup.NotFound", &group)?;
        require(
            vpc(&group) == vpc(&subnet),
            "InvalidParameter",
            "they belong to different networks",
        )?;
    }
    // AWS would take other values, and leave something behind or open.
    for (parameter, value) in [
        ("MinCount", "1"),
        ("MaxCount", "1"),
        ("InstanceInitiatedShutdownBehavior", "terminate"),
        ("NetworkInterface.1.DeviceIndex", "0"),
        ("NetworkInterface.1.AssociatePublicIpAddress", "false"),
        ("NetworkInterface.1.DeleteOnTermination", "true"),
    ] {
        require(query.need(parameter)? == value, "InvalidParameterValue", parameter)?;
    }
    let reply = |id: &str| set("instancesSet", [text("instanceId", id)]);
    if let Some((parameters, id)) = region.tokens.get(&token) {
        return require(*parameters == fingerprint, "IdempotentParameterMismatch", "")
            .map(|()| reply(id));
    }

    let offer = TYPES.iter().find(|it| it.0 == kind && it.6.contains(&subnet[subnet.len() - 1..]));
    let offer = offer.ok_or_else(|| Refusal(400, "Unsupported", "not in this zone".to_owned()))?;
    require(
        region.images.get(&image).is_some_and(|it| it.state == "available"),
        "InvalidAMIID.Unavailable",
        &image,
    )?;
    require(
        user_data.len() <= 16_384,
        "InvalidParameterValue",
        "user data is limited to 16384 bytes",
    )?;
    region.asked.push(format!("{kind} {subnet} {market}"));
    let needs_uefi =
        region.images[&image].attributes.get("BootMode").is_some_and(|mode| mode == "uefi");
    require(
        !needs_uefi || offer.5.contains("uefi"),
        "InvalidParameterValue",
        "the type lacks UEFI",
    )?;
    require(
        !region.is_on_free_plan || FREE_PLAN.contains(&&*kind),
        "InvalidParameterCombination",
        "The specified instance type is not eligible for Free Tier",
    )?;
    if region.shortages > 0 {
        region.shortages -= 1;
        return Err(Refusal(
            500,
            "InsufficientInstanceCapacity",
            "There is no capacity".to_owned(),
        ));
    }
    let machine = Some(Machine::start(platform::Cloud::Ec2, behaviour, &user_data, |_| {
        volume.unwrap().into()
    }));
    let tags = tags.remove("instance").unwrap_or_default();
    region
        .started
        .insert(id.clone(), Started { user_data, tags, is_nitro: offer.4 == "required", machine });
    region.instances.insert(id.clone(), (image, "running"));
    region.tokens.insert(token, (fingerprint, id.clone()));
    Ok(reply(&id))
}
