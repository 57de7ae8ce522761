//! EC2's calls on images.

use anyhow::{Context, Result};
use aws_sdk_ec2::primitives::DateTime;
use aws_sdk_ec2::types::{
    BlockDeviceMapping, BootModeValues, EbsBlockDevice, Image, ImageAttributeName,
    ImdsSupportValues, LaunchPermission, LaunchPermissionModifications, PermissionGroup,
    ResourceType, TagSpecification, VolumeType,
};
use jiff::Timestamp;

use super::{Api, PAGE, from_tags, to_filters, to_tags, word};
use crate::cloud::ec2::Region;
use crate::cloud::ec2::model::{Ami, Audience, EVERYONE, ImageSpec, Traits};

/// In gibibytes. A smaller disk grows to fill it, and so has room for pods.
const SMALLEST_VOLUME: i32 = 8;

const ROOT_DEVICE: &str = "/dev/xvda";
/// An older type attaches its instance stores only if they are mapped. `/dev/sdb` stays free for
/// a persistent disk.
const INSTANCE_STORES: [&str; 4] = ["/dev/sdc", "/dev/sdd", "/dev/sde", "/dev/sdf"];
const ABSENT: [&str; 2] = ["InvalidAMIID.NotFound", "InvalidAMIID.Unavailable"];

impl Api {
    /// The account's own images that pass `filters`.
    pub(in crate::cloud::ec2) async fn images(&self, filters: &[(&str, &str)]) -> Result<Vec<Ami>> {
        let call = self.ec2.describe_images().owners("self").set_filters(to_filters(filters));
        let call = call.include_deprecated(true).include_disabled(true).max_results(PAGE);
        let send = |token| call.clone().set_next_token(token).send();
        let images = self.list("ec2:DescribeImages", send, |it| (it.images, it.next_token)).await?;
        Ok(images.into_iter().filter_map(ami).collect())
    }

    /// Anyone's image.
    pub(in crate::cloud::ec2) async fn image(&self, id: &str) -> Result<Option<Ami>> {
        let call = self.ec2.describe_images().image_ids(id).include_disabled(true);
        let reply =
            self.call_expecting("ec2:DescribeImages", &ABSENT, || call.clone().send()).await?;
        Ok(reply.ok().and_then(|it| it.images?.pop()).and_then(ami))
    }

    /// The new image's id, or `None` if the name is taken, perhaps by this very call.
    pub(in crate::cloud::ec2) async fn register(
        &self,
        spec: &ImageSpec,
        snapshot: &str,
    ) -> Result<Option<String>> {
        let ImageSpec { name, description, traits, gibibytes, .. } = spec;
        let size = SMALLEST_VOLUME.max(*gibibytes);
        let volume = EbsBlockDevice::builder().snapshot_id(snapshot).volume_size(size);
        let volume = volume.volume_type(VolumeType::Gp3).delete_on_termination(true).build();
        let device = |name: &str| BlockDeviceMapping::builder().device_name(name);
        let mut devices = vec![device(ROOT_DEVICE).ebs(volume).build()];
        for (index, name) in INSTANCE_STORES.into_iter().enumerate() {
            devices.push(device(name).virtual_name(format!("ephemeral{index}")).build());
        }
        let call = (self.ec2.register_image().name(name).description(description))
            .architecture(traits.architecture.as_str().into())
            .virtualization_type("hvm")
            .root_device_name(ROOT_DEVICE)
            .set_block_device_mappings(Some(devices))
            .boot_mode(match (traits.bios, traits.uefi) {
                (true, true) => BootModeValues::UefiPreferred,
                (false, true) => BootModeValues::Uefi,
                (_, false) => BootModeValues::LegacyBios,
            })
            .set_uefi_data(spec.secure_boot.then(uefi_variables))
            .ena_support(traits.ena)
            // A kernel that is new enough for ENA has a sound driver for the older cards too.
            .set_sriov_net_support(
                (traits.ena && traits.architecture == "x86_64").then(|| "simple".to_owned()),
            )
            .set_imds_support(traits.imdsv2.then_some(ImdsSupportValues::V20))
            .tag_specifications(tags_for(ResourceType::Image, spec));
        let taken = ["InvalidAMIName.Duplicate"];
        let reply =
            self.call_expecting("ec2:RegisterImage", &taken, || call.clone().send()).await?;
        reply.ok().map(|it| it.image_id.context("EC2's reply names no image")).transpose()
    }

    /// The id of the copy, or `None` while the region takes no more copies at once.
    pub(in crate::cloud::ec2) async fn copy(
        &self,
        spec: &ImageSpec,
        (region, source): (&Region, &str),
        token: &str,
    ) -> Result<Option<String>> {
        let call = (self.ec2.copy_image().source_region(region.as_str()).source_image_id(source))
            .client_token(token)
            .name(&spec.name)
            .description(&spec.description)
            .set_encrypted(spec.encrypt.then_some(true))
            .set_kms_key_id(spec.kms_key.clone())
            .tag_specifications(tags_for(ResourceType::Image, spec))
            .tag_specifications(tags_for(ResourceType::Snapshot, spec));
        let busy = ["ResourceLimitExceeded"];
        match self.call_expecting("ec2:CopyImage", &busy, || call.clone().send()).await? {
            Ok(reply) => Ok(Some(reply.image_id.context("EC2's reply names no image")?)),
            Err(busy) => {
                self.progress().detail(&format!("{}: {:#}", self.region, busy.error));
                Ok(None)
            }
        }
    }

    pub(in crate::cloud::ec2) async fn deregister(&self, id: &str) -> Result<()> {
        let send = || self.ec2.deregister_image().image_id(id).send();
        self.call_expecting("ec2:DeregisterImage", &ABSENT, send).await.map(drop)
    }

    pub(in crate::cloud::ec2) async fn deprecate(&self, id: &str, time: Timestamp) -> Result<()> {
        let call = self.ec2.enable_image_deprecation().image_id(id);
        let call = call.deprecate_at(DateTime::from_secs(time.as_second()));
        self.call("ec2:EnableImageDeprecation", || call.clone().send()).await.map(drop)
    }

    /// Who else may launch it.
    pub(in crate::cloud::ec2) async fn image_audience(&self, id: &str) -> Result<Audience> {
        let call = self.ec2.describe_image_attribute().image_id(id);
        let call = call.attribute(ImageAttributeName::LaunchPermission);
        let reply = self.call("ec2:DescribeImageAttribute", || call.clone().send()).await?;
        let member = |it: LaunchPermission| {
            let named = it.user_id.or(it.organization_arn).or(it.organizational_unit_arn);
            named.unwrap_or_else(|| word(it.group))
        };
        Ok(reply.launch_permissions.into_iter().flatten().map(member).collect())
    }

    pub(in crate::cloud::ec2) async fn share_image(
        &self,
        id: &str,
        audience: &Audience,
    ) -> Result<()> {
        let mut change = LaunchPermissionModifications::builder();
        for member in audience {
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

fn tags_for(kind: ResourceType, spec: &ImageSpec) -> TagSpecification {
    TagSpecification::builder().resource_type(kind).set_tags(to_tags(&spec.tags)).build()
}

/// EC2 has no keys for Secure Boot of its own. scripts/ec2-uefi-variables has made these.
fn uefi_variables() -> String {
    let built_in = kbake_overlays::file("keys/ec2-uefi-variables.base64").expect("it is built in");
    String::from_utf8_lossy(built_in).trim().to_owned()
}

fn ami(image: Image) -> Option<Ami> {
    let architecture = word(image.architecture);
    let (bios, uefi) = match image.boot_mode {
        Some(BootModeValues::UefiPreferred) => (true, true),
        Some(BootModeValues::Uefi) => (false, true),
        Some(_) => (true, false),
        None => (architecture != "arm64", architecture == "arm64"),
    };
    let (ena, imdsv2) = (image.ena_support == Some(true), image.imds_support.is_some());
    let devices = image.block_device_mappings.into_iter().flatten();
    let ami = Ami {
        id: image.image_id?,
        name: image.name.unwrap_or_default(),
        state: word(image.state),
        reason: image.state_reason.and_then(|it| it.message),
        registered: image.creation_date.and_then(|it| it.parse().ok()),
        deprecated: image.deprecation_time.and_then(|it| it.parse().ok()),
        public: image.public == Some(true),
        protected: image.deregistration_protection.is_some_and(|it| it != "disabled"),
        traits: Traits { architecture, bios, uefi, ena, imdsv2 },
        snapshots: devices
            .filter_map(|it| it.ebs?.snapshot_id)
            .filter(|it| !it.is_empty())
            .collect(),
        tags: from_tags(image.tags),
    };
    (ami.state != "deregistered").then_some(ami)
}
