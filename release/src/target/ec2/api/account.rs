//! EC2's calls that tell of the account and the region. None changes anything.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use aws_sdk_ec2::types::{
    BootModeType, EbsNvmeSupport, EnaSupport, InstanceStateName, InstanceTypeInfo, LocationType,
};

use super::{Api, PAGE, word};
use crate::target::ec2::model::InstanceType;

impl Api {
    /// Whether the account can use each region of the partition. This is asked only once, since
    /// the region that is asked may be the one that is closed or does not exist.
    pub(in crate::target::ec2) async fn regions(&self) -> Option<BTreeMap<String, bool>> {
        let call = Box::pin(self.ec2.describe_regions().all_regions(true).send());
        let regions = self.sdk.attempt(call).await.ok()?.ok()?.regions?.into_iter();
        let is_open = |status: Option<String>| status.as_deref() != Some("not-opted-in");
        regions.map(|it| Some((it.region_name?, is_open(it.opt_in_status)))).collect()
    }

    pub(in crate::target::ec2) async fn encrypts_by_default(&self) -> Result<bool> {
        let send = || self.ec2.get_ebs_encryption_by_default().send();
        let reply = self.call("ec2:GetEbsEncryptionByDefault", send).await?;
        Ok(reply.ebs_encryption_by_default == Some(true))
    }

    pub(in crate::target::ec2) async fn default_key_is_awss(&self) -> Result<bool> {
        let send = || self.ec2.get_ebs_default_kms_key_id().send();
        let reply = self.call("ec2:GetEbsDefaultKmsKeyId", send).await?;
        Ok(reply.kms_key_id.is_none_or(|key| key.ends_with("alias/aws/ebs")))
    }

    pub(in crate::target::ec2) async fn blocks_public_images(&self) -> Result<bool> {
        let send = || self.ec2.get_image_block_public_access_state().send();
        let reply = self.call("ec2:GetImageBlockPublicAccessState", send).await?;
        Ok(word(reply.image_block_public_access_state) != "unblocked")
    }

    pub(in crate::target::ec2) async fn blocks_public_snapshots(&self) -> Result<bool> {
        let send = || self.ec2.get_snapshot_block_public_access_state().send();
        let reply = self.call("ec2:GetSnapshotBlockPublicAccessState", send).await?;
        Ok(word(reply.state) != "unblocked")
    }

    /// Each instance that is not terminated, after the image that it came from.
    pub(in crate::target::ec2) async fn instances(&self) -> Result<Vec<(String, String)>> {
        let send =
            |token| self.ec2.describe_instances().max_results(PAGE).set_next_token(token).send();
        let found = self.list("ec2:DescribeInstances", send, |it| (it.reservations, it.next_token));
        let instances = found.await?.into_iter().flat_map(|it| it.instances.unwrap_or_default());
        let live = instances.filter(|it| {
            it.state().and_then(|state| state.name()) != Some(&InstanceStateName::Terminated)
        });
        Ok(live.filter_map(|it| it.image_id.zip(it.instance_id)).collect())
    }

    pub(in crate::target::ec2) async fn launch_templates(&self) -> Result<Vec<String>> {
        let call = self.ec2.describe_launch_templates().max_results(PAGE);
        let send = |token| call.clone().set_next_token(token).send();
        let found = self
            .list("ec2:DescribeLaunchTemplates", send, |it| (it.launch_templates, it.next_token));
        Ok(found.await?.into_iter().filter_map(|it| it.launch_template_id).collect())
    }

    /// The images and snapshots that any version of a launch template names, even through SSM.
    pub(in crate::target::ec2) async fn named_by_template(&self, id: &str) -> Result<Vec<String>> {
        let call = self.ec2.describe_launch_template_versions().launch_template_id(id);
        let send =
            |token| call.clone().resolve_alias(true).max_results(PAGE).set_next_token(token).send();
        let versions = self.list("ec2:DescribeLaunchTemplateVersions", send, |it| {
            (it.launch_template_versions, it.next_token)
        });
        let mut named = Vec::new();
        for data in versions.await?.into_iter().filter_map(|it| it.launch_template_data) {
            let devices = data.block_device_mappings.into_iter().flatten();
            named.extend(devices.filter_map(|it| it.ebs?.snapshot_id).chain(data.image_id));
        }
        Ok(named)
    }

    pub(in crate::target::ec2) async fn instance_types(&self) -> Result<Vec<InstanceType>> {
        let call = self.ec2.describe_instance_types().max_results(PAGE);
        let send = |token| call.clone().set_next_token(token).send();
        let found =
            self.list("ec2:DescribeInstanceTypes", send, |it| (it.instance_types, it.next_token));
        Ok(found.await?.iter().filter_map(instance_type).collect())
    }

    /// The instance types of each zone.
    pub(in crate::target::ec2) async fn offerings(
        &self,
    ) -> Result<BTreeMap<String, BTreeSet<String>>> {
        let call = self.ec2.describe_instance_type_offerings().max_results(1000);
        let call = call.location_type(LocationType::AvailabilityZone);
        let send = |token| call.clone().set_next_token(token).send();
        let found = self.list("ec2:DescribeInstanceTypeOfferings", send, |it| {
            (it.instance_type_offerings, it.next_token)
        });
        let mut zones = BTreeMap::<_, BTreeSet<_>>::new();
        for offering in found.await? {
            zones.entry(word(offering.location)).or_default().insert(word(offering.instance_type));
        }
        Ok(zones)
    }
}

fn instance_type(info: &InstanceTypeInfo) -> Option<InstanceType> {
    let architectures = info.processor_info()?.supported_architectures().iter();
    Some(InstanceType {
        name: word(info.instance_type()),
        architectures: architectures.map(|it| it.as_str().to_owned()).collect(),
        bios: info.supported_boot_modes().contains(&BootModeType::LegacyBios),
        uefi: info.supported_boot_modes().contains(&BootModeType::Uefi),
        needs_ena: info.network_info().and_then(|it| it.ena_support())
            == Some(&EnaSupport::Required),
        needs_nvme: info.ebs_info().and_then(|it| it.nvme_support())
            == Some(&EbsNvmeSupport::Required),
        is_current: info.current_generation() == Some(true),
        cpus: info.v_cpu_info()?.default_v_cpus()?.try_into().ok()?,
        mebibytes: info.memory_info()?.size_in_mib()?.try_into().ok()?,
    })
}
