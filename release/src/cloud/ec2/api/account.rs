//! EC2's read-only calls on the account's settings, its regions and their instance types.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use aws_sdk_ec2::types::{
    BootModeType, EbsNvmeSupport, EnaSupport, InstanceTypeInfo, LocationType,
};
use aws_sdk_kms::types::KeyManagerType;

use super::{Api, PAGE, text_of};
use crate::cloud::ec2::model::InstanceType;

impl Api {
    /// Whether the account has opted in to each region of the partition. A failure gives `None` and is
    /// not retried, because the region that is asked may itself be closed or not exist.
    pub(crate) async fn regions(&self) -> Option<BTreeMap<String, bool>> {
        let call = Box::pin(self.ec2.describe_regions().all_regions(true).send());
        let regions = self.sdk.attempt(call).await.ok()?.ok()?.regions?.into_iter();
        let is_open = |status: Option<String>| status.as_deref() != Some("not-opted-in");
        regions.map(|region| Some((region.region_name?, is_open(region.opt_in_status)))).collect()
    }

    pub(crate) async fn encrypts_by_default(&self) -> Result<bool> {
        let send = || self.ec2.get_ebs_encryption_by_default().send();
        let ask = || async {
            let reply = self.call("ec2:GetEbsEncryptionByDefault", send).await?;
            Ok(reply.ebs_encryption_by_default == Some(true))
        };
        self.default_encryption.get_or_try_init(ask).await.copied()
    }

    /// Whether AWS manages `key`. With no key, it asks that of the region's default key for EBS.
    pub(crate) async fn is_managed_by_aws(&self, key: Option<&str>) -> Result<bool> {
        let send = || self.ec2.get_ebs_default_kms_key_id().send();
        let key = match key {
            Some(key) => Some(key.to_owned()),
            None => self.call("ec2:GetEbsDefaultKmsKeyId", send).await?.kms_key_id,
        };
        let Some(key) = key.filter(|key| !key.ends_with("alias/aws/ebs")) else { return Ok(true) };
        // Only KMS knows who manages a key. If it refuses to say, EC2 will report the problem when sharing.
        let send = || self.kms.describe_key().key_id(&key).send();
        let unknown = ["AccessDeniedException", "NotFoundException"];
        let reply = self.call_expecting("kms:DescribeKey", &unknown, send).await?;
        let manager = reply.ok().and_then(|reply| reply.key_metadata?.key_manager);
        Ok(manager == Some(KeyManagerType::Aws))
    }

    pub(crate) async fn blocks_public_images(&self) -> Result<bool> {
        let send = || self.ec2.get_image_block_public_access_state().send();
        let reply = self.call("ec2:GetImageBlockPublicAccessState", send).await?;
        Ok(text_of(reply.image_block_public_access_state) != "unblocked")
    }

    pub(crate) async fn blocks_public_snapshots(&self) -> Result<bool> {
        let send = || self.ec2.get_snapshot_block_public_access_state().send();
        let reply = self.call("ec2:GetSnapshotBlockPublicAccessState", send).await?;
        Ok(text_of(reply.state) != "unblocked")
    }

    pub(crate) async fn instance_types(&self) -> Result<Vec<InstanceType>> {
        let call = self.ec2.describe_instance_types().max_results(PAGE);
        let send = |token| call.clone().set_next_token(token).send();
        let found = self
            .list("ec2:DescribeInstanceTypes", send, |page| (page.instance_types, page.next_token));
        Ok(found.await?.iter().filter_map(instance_type).collect())
    }

    /// The instance types that each zone offers.
    pub(crate) async fn offerings(&self) -> Result<BTreeMap<String, BTreeSet<String>>> {
        let call = self.ec2.describe_instance_type_offerings().max_results(1000);
        let call = call.location_type(LocationType::AvailabilityZone);
        let send = |token| call.clone().set_next_token(token).send();
        let found = self.list("ec2:DescribeInstanceTypeOfferings", send, |page| {
            (page.instance_type_offerings, page.next_token)
        });
        let mut zones = BTreeMap::<_, BTreeSet<_>>::new();
        for offering in found.await? {
            zones
                .entry(text_of(offering.location))
                .or_default()
                .insert(text_of(offering.instance_type));
        }
        Ok(zones)
    }
}

fn instance_type(info: &InstanceTypeInfo) -> Option<InstanceType> {
    let architectures = info.processor_info()?.supported_architectures().iter();
    Some(InstanceType {
        name: text_of(info.instance_type()),
        architectures: architectures.map(|name| name.as_str().to_owned()).collect(),
        bios: info.supported_boot_modes().contains(&BootModeType::LegacyBios),
        uefi: info.supported_boot_modes().contains(&BootModeType::Uefi),
        needs_ena: info.network_info().and_then(|network| network.ena_support())
            == Some(&EnaSupport::Required),
        needs_nvme: info.ebs_info().and_then(|ebs| ebs.nvme_support())
            == Some(&EbsNvmeSupport::Required),
        is_current: info.current_generation() == Some(true),
        cpus: info.v_cpu_info()?.default_v_cpus()?.try_into().ok()?,
        mebibytes: info.memory_info()?.size_in_mib()?.try_into().ok()?,
    })
}
