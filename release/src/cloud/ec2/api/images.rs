//! EC2's calls on images.

use anyhow::{Context, Result};
use aws_sdk_ec2::primitives::DateTime;
use aws_sdk_ec2::types::{
    BlockDeviceMapping, BootModeValues, EbsBlockDevice, Image, ImageAttributeName,
    ImdsSupportValues, LaunchPermission, LaunchPermissionModifications, PermissionGroup,
    ResourceType, VolumeType,
};
use jiff::Timestamp;

use super::{Api, from_tags, tags_for, text_of, to_filters};
use crate::cloud::cloud_image::{CloudImage, Readiness};
use crate::cloud::ec2::model::{Ami, AmiSpec, BootAttributes, COPY_TAG, EVERYONE, Grantees};
use crate::cloud::label;

/// The root volume's least size in gibibytes. A smaller image grows to fill it, which leaves room for pods.
const SMALLEST_VOLUME: i32 = 8;

const ROOT_DEVICE: &str = "/dev/xvda";
/// Older instance types attach their instance stores only if the AMI maps them. The node formats
/// these disks, so no name may be one that users give to a volume: `/dev/sdb` is for the persistent
/// disk, and AWS suggests `/dev/sdf` and later names for EBS.
const INSTANCE_STORES: [&str; 3] = ["/dev/sdc", "/dev/sdd", "/dev/sde"];
const ABSENT: [&str; 2] = ["InvalidAMIID.NotFound", "InvalidAMIID.Unavailable"];

impl Api {
    /// The account's own images that match `filters`.
    pub(crate) async fn images(&self, filters: &[(&str, &str)]) -> Result<Vec<Ami>> {
        let call = self.ec2.describe_images().owners("self").set_filters(to_filters(filters));
        let call = call.include_deprecated(true).include_disabled(true).max_results(1000);
        let send = |token| call.clone().set_next_token(token).send();
        let images =
            self.list("ec2:DescribeImages", send, |page| (page.images, page.next_token)).await?;
        Ok(images.into_iter().filter_map(ami).collect())
    }

    /// The image with this id, whichever account owns it.
    pub(crate) async fn image(&self, id: &str) -> Result<Option<Ami>> {
        let call = self.ec2.describe_images().image_ids(id).include_disabled(true);
        let reply =
            self.call_expecting("ec2:DescribeImages", &ABSENT, || call.clone().send()).await?;
        Ok(reply.ok().and_then(|reply| reply.images?.pop()).and_then(ami))
    }

    /// Returns the new image's id, or `None` if the name is taken, perhaps by an attempt whose reply was lost.
    pub(crate) async fn register(&self, spec: &AmiSpec, snapshot: &str) -> Result<Option<String>> {
        let AmiSpec { name, description, boot, gibibytes, .. } = spec;
        let size = SMALLEST_VOLUME.max(*gibibytes);
        let volume = EbsBlockDevice::builder().snapshot_id(snapshot).volume_size(size);
        let volume = volume.volume_type(VolumeType::Gp3).delete_on_termination(true).build();
        let device = |name: &str| BlockDeviceMapping::builder().device_name(name);
        let mut devices = vec![device(ROOT_DEVICE).ebs(volume).build()];
        for (index, name) in INSTANCE_STORES.into_iter().enumerate() {
            devices.push(device(name).virtual_name(format!("ephemeral{index}")).build());
        }
        let call = (self.ec2.register_image().name(name).description(description))
            .architecture(boot.architecture.as_str().into())
            .virtualization_type("hvm")
            .root_device_name(ROOT_DEVICE)
            .set_block_device_mappings(Some(devices))
            .boot_mode(boot.boot_mode().into())
            .set_uefi_data(spec.secure_boot.then(uefi_variables))
            .ena_support(boot.ena)
            // A kernel that has the ENA driver also has a working driver for the older SR-IOV network cards.
            .set_sriov_net_support(
                (boot.ena && boot.architecture == "x86_64").then(|| "simple".to_owned()),
            )
            .set_imds_support(boot.imdsv2.then_some(ImdsSupportValues::V20))
            .tag_specifications(tags_for(ResourceType::Image, &spec.tags));
        let taken = ["InvalidAMIName.Duplicate"];
        let reply =
            self.call_expecting("ec2:RegisterImage", &taken, || call.clone().send()).await?;
        reply.ok().map(|reply| reply.image_id.context("EC2's reply names no image")).transpose()
    }

    /// Returns the copy's id, or `None` while the region is at its limit of concurrent copies.
    pub(crate) async fn copy(
        &self,
        spec: &AmiSpec,
        (region, source): (&str, &str),
        token: &str,
    ) -> Result<Option<String>> {
        let mut snapshot_tags = spec.snapshot_tags.clone();
        snapshot_tags.insert(COPY_TAG.to_owned(), source.to_owned());
        let call = (self.ec2.copy_image().source_region(region).source_image_id(source))
            .client_token(token)
            .name(&spec.name)
            .description(&spec.description)
            .set_encrypted(spec.encrypt.then_some(true))
            .set_kms_key_id(spec.kms_key.clone())
            .tag_specifications(tags_for(ResourceType::Image, &spec.tags))
            .tag_specifications(tags_for(ResourceType::Snapshot, &snapshot_tags));
        let busy = ["ResourceLimitExceeded"];
        match self.call_expecting("ec2:CopyImage", &busy, || call.clone().send()).await? {
            Ok(reply) => Ok(Some(reply.image_id.context("EC2's reply names no image")?)),
            Err(busy) => {
                self.progress().detail(&format!("{}: {:#}", self.region, busy.error));
                Ok(None)
            }
        }
    }

    pub(crate) async fn deregister(&self, id: &str) -> Result<()> {
        let send = || self.ec2.deregister_image().image_id(id).send();
        self.call_expecting("ec2:DeregisterImage", &ABSENT, send).await.map(drop)
    }

    pub(crate) async fn deprecate(&self, id: &str, time: Timestamp) -> Result<()> {
        let call = self.ec2.enable_image_deprecation().image_id(id);
        let call = call.deprecate_at(DateTime::from_secs(time.as_second()));
        self.call("ec2:EnableImageDeprecation", || call.clone().send()).await.map(drop)
    }

    /// The other accounts and organisations that may launch the image.
    pub(crate) async fn launch_permissions(&self, id: &str) -> Result<Grantees> {
        let call = self.ec2.describe_image_attribute().image_id(id);
        let call = call.attribute(ImageAttributeName::LaunchPermission);
        let reply = self.call("ec2:DescribeImageAttribute", || call.clone().send()).await?;
        let member = |grant: LaunchPermission| {
            let named = grant.user_id.or(grant.organization_arn).or(grant.organizational_unit_arn);
            named.unwrap_or_else(|| text_of(grant.group))
        };
        Ok(reply.launch_permissions.into_iter().flatten().map(member).collect())
    }

    pub(crate) async fn share_image(&self, id: &str, grantees: &Grantees) -> Result<()> {
        let mut change = LaunchPermissionModifications::builder();
        for member in grantees {
            let permission = LaunchPermission::builder();
            let permission = match member.as_str() {
                EVERYONE => permission.group(PermissionGroup::All),
                arn if arn.contains(":organization/") => permission.organization_arn(arn),
                arn if arn.contains(":ou/") => permission.organizational_unit_arn(arn),
                account => permission.user_id(account),
            };
            change = change.add(permission.build());
        }
        let call = self.ec2.modify_image_attribute().image_id(id).launch_permission(change.build());
        self.call("ec2:ModifyImageAttribute", || call.clone().send()).await.map(drop)
    }
}

/// The Secure Boot keys for an AMI, since EC2 supplies none. scripts/ec2-uefi-variables generates the file.
fn uefi_variables() -> String {
    let built_in = kbake_overlays::file("keys/ec2-uefi-variables.base64").expect("it is built in");
    String::from_utf8_lossy(built_in).trim().to_owned()
}

fn ami(image: Image) -> Option<Ami> {
    let architecture = text_of(image.architecture);
    let (bios, uefi) = match image.boot_mode {
        Some(BootModeValues::UefiPreferred) => (true, true),
        Some(BootModeValues::Uefi) => (false, true),
        Some(_) => (true, false),
        None => (architecture != "arm64", architecture == "arm64"),
    };
    let (ena, imdsv2) = (image.ena_support == Some(true), image.imds_support.is_some());
    let (name, state) = (text_of(image.name), text_of(image.state));
    let readiness = match &*state {
        "deregistered" => return None,
        "available" => Readiness::Available,
        "failed" | "error" | "invalid" => Readiness::Failed,
        _ => Readiness::Pending,
    };
    let mut tags = from_tags(image.tags);
    // Backup tools and Packer copy kbake's tags to AMIs of the user's own, which have other names.
    if tags.get(label::NAME) != Some(&name) {
        tags.retain(|key, _| !key.starts_with("kbake"));
    }
    let devices = image.block_device_mappings.into_iter().flatten();
    let snapshots = devices.filter_map(|device| device.ebs?.snapshot_id);
    Some(Ami {
        image: CloudImage {
            id: image.image_id?,
            name,
            readiness,
            state,
            tags,
            registered: image.creation_date.and_then(|time| time.parse().ok()),
            protected: image.deregistration_protection.is_some_and(|mode| mode != "disabled"),
            snapshots: snapshots.filter(|id| !id.is_empty()).collect(),
            public: image.public == Some(true),
            deprecated: image.deprecation_time.and_then(|time| time.parse().ok()),
            ..CloudImage::default()
        },
        boot: BootAttributes { architecture, bios, uefi, ena, imdsv2 },
        failure_reason: image.state_reason.and_then(|reason| reason.message),
    })
}
