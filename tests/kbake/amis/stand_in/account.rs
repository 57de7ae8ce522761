//! EC2's calls that tell of the account, its instances and the instance types.

use super::cloud::{AWS_KEY_ID, Cloud, is_china, is_opted_in};
use super::http::{Answer, Refusal, require};
use super::launches;
use super::query::{Query, node, set, text};

/// Each type's processors, memory, architecture, need of ENA and NVMe, boot modes and zones.
pub(super) const TYPES: [(&str, u32, u32, &str, &str, &str, &str); 10] = [
    ("c5.large", 2, 4096, "x86_64", "required", "legacy-bios uefi", "ab"),
    ("m3.large", 2, 7680, "x86_64", "unsupported", "legacy-bios", "a"),
    ("m4.large", 2, 8192, "x86_64", "unsupported", "legacy-bios", "a"),
    ("m4.xlarge", 4, 16384, "x86_64", "unsupported", "legacy-bios", "ab"),
    ("m5.large", 2, 8192, "x86_64", "required", "legacy-bios uefi", "ab"),
    ("m6g.large", 2, 8192, "arm64", "required", "uefi", "ab"),
    ("m8i.large", 2, 8192, "x86_64", "required", "uefi", "ab"),
    ("t2.micro", 1, 1024, "x86_64", "unsupported", "legacy-bios", "ab"),
    ("t3.medium", 2, 4096, "x86_64", "required", "legacy-bios uefi", "ab"),
    ("t3.small", 2, 2048, "x86_64", "required", "legacy-bios uefi", "ab"),
];

pub(super) fn answer(cloud: &mut Cloud, name: &str, action: &str, query: &mut Query) -> Answer {
    let region = &cloud.regions[name];
    let state = |is_blocked| if is_blocked { "block-new-sharing" } else { "unblocked" };
    Ok(match action {
        "GetEbsEncryptionByDefault" => text("ebsEncryptionByDefault", region.encrypts_by_default),
        "GetEbsDefaultKmsKeyId" => {
            text("kmsKeyId", format!("arn:aws:kms:{name}:123456789012:key/{AWS_KEY_ID}"))
        }
        "GetImageBlockPublicAccessState" => {
            text("imageBlockPublicAccessState", state(region.blocks_public_images))
        }
        "GetSnapshotBlockPublicAccessState" => text("state", state(region.blocks_public_snapshots)),
        "DescribeRegions" => {
            let all = query.flag("AllRegions");
            let names = cloud
                .regions
                .keys()
                .filter(|it| is_china(it) == is_china(name) && (all || is_opted_in(it)));
            let status =
                |name| if is_opted_in(name) { "opt-in-not-required" } else { "not-opted-in" };
            set(
                "regionInfo",
                names.map(|it| text("regionName", it) + &text("optInStatus", status(it))),
            )
        }
        "DescribeLaunchTemplates" => {
            let (ids, next) = query.page(region.templates.keys().cloned(), 200)?;
            set("launchTemplates", ids.iter().map(|id| text("launchTemplateId", id))) + &next
        }
        "DescribeLaunchTemplateVersions" => launches::template_versions(region, query)?,
        "DescribeInstanceTypes" => {
            let (names, next) = query.page(TYPES.map(|it| it.0.to_owned()), 100)?;
            set("instanceTypeSet", names.iter().map(|name| instance_type(name))) + &next
        }
        "DescribeInstanceTypeOfferings" => {
            require(
                query.need("LocationType")? == "availability-zone",
                "InvalidRequest",
                "LocationType",
            )?;
            let offers = TYPES
                .iter()
                .flat_map(|it| it.6.chars().map(|zone| format!("{} {name}{zone}", it.0)));
            let (offers, next) = query.page(offers, 1000)?;
            let offers = offers.iter().filter_map(|offer| offer.split_once(' '));
            let offers =
                offers.map(|(kind, zone)| text("instanceType", kind) + &text("location", zone));
            set("instanceTypeOfferingSet", offers) + &next
        }
        _ => return Err(Refusal(400, "InvalidAction", action.to_owned())),
    })
}

fn instance_type(name: &str) -> String {
    let (_, cpus, memory, architecture, nitro, boot_modes, _) =
        TYPES.iter().find(|it| it.0 == name).unwrap();
    let fields = [
        text("instanceType", name),
        text("currentGeneration", !name.starts_with("m3")),
        node("vCpuInfo", text("defaultVCpus", cpus)),
        node("memoryInfo", text("sizeInMiB", memory)),
        node("processorInfo", set("supportedArchitectures", [architecture])),
        node("networkInfo", text("enaSupport", nitro)),
        node("ebsInfo", text("nvmeSupport", nitro)),
        set("supportedBootModes", boot_modes.split(' ')),
    ];
    fields.concat()
}
