//! The calls that tell which images machines run on, or would be started from.

use anyhow::Result;

use super::instances::is_ending;
use super::{Api, PAGE};

/// EC2's codes for a `resolve:ssm:` alias whose parameter is gone, or holds no image.
const DANGLING: [&str; 2] = ["SsmInvalidParameter", "SsmParameterNotFound"];

impl Api {
    /// A pair of image id and instance id for each instance that is not terminated.
    pub(crate) async fn instances(&self) -> Result<Vec<(String, String)>> {
        let live =
            self.find_instances(&[]).await?.into_iter().filter(|instance| !is_ending(instance));
        Ok(live.filter_map(|instance| instance.image_id.zip(instance.instance_id)).collect())
    }

    pub(crate) async fn launch_templates(&self) -> Result<Vec<String>> {
        let call = self.ec2.describe_launch_templates().max_results(PAGE);
        let send = |token| call.clone().set_next_token(token).send();
        let found = self.list("ec2:DescribeLaunchTemplates", send, |page| {
            (page.launch_templates, page.next_token)
        });
        Ok(found.await?.into_iter().filter_map(|template| template.launch_template_id).collect())
    }

    /// The images and snapshots that any version of a launch template names, even through SSM.
    pub(crate) async fn named_by_template(&self, id: &str) -> Result<Vec<String>> {
        let call = self.ec2.describe_launch_template_versions().launch_template_id(id);
        let send = |token| call.clone().max_results(PAGE).set_next_token(token).send();
        let versions = self.list("ec2:DescribeLaunchTemplateVersions", send, |page| {
            (page.launch_template_versions, page.next_token)
        });
        let mut named = Vec::new();
        for version in versions.await? {
            let Some(data) = version.launch_template_data else { continue };
            let image = match (data.image_id, version.version_number) {
                (Some(alias), Some(number)) if alias.starts_with("resolve:") => {
                    self.resolve_alias(id, number).await?
                }
                (image, _) => image,
            };
            let devices = data.block_device_mappings.into_iter().flatten();
            named.extend(devices.filter_map(|device| device.ebs?.snapshot_id).chain(image));
        }
        Ok(named)
    }

    /// EC2 resolves aliases only for versions that are asked for by their number.
    async fn resolve_alias(&self, template: &str, version: i64) -> Result<Option<String>> {
        let call = self.ec2.describe_launch_template_versions().launch_template_id(template);
        let call = call.versions(version.to_string()).resolve_alias(true);
        let action = "ec2:DescribeLaunchTemplateVersions";
        let reply = self.call_expecting(action, &DANGLING, || call.clone().send()).await?;
        let version = reply.ok().and_then(|reply| reply.launch_template_versions?.pop());
        Ok(version.and_then(|version| version.launch_template_data?.image_id))
    }

    /// The id of each image and snapshot that a launch configuration names, paired with that configuration.
    pub(crate) async fn launch_configurations(&self) -> Result<Vec<(String, String)>> {
        let action = "autoscaling:DescribeLaunchConfigurations";
        let call = self.autoscaling.describe_launch_configurations().max_records(PAGE);
        let send = |token| call.clone().set_next_token(token).send();
        let mut named = Vec::new();
        for found in
            self.list(action, send, |page| (page.launch_configurations, page.next_token)).await?
        {
            let name = found.launch_configuration_name.unwrap_or_default();
            let devices = found.block_device_mappings.into_iter().flatten();
            let ids = devices.filter_map(|device| device.ebs?.snapshot_id).chain(found.image_id);
            named.extend(ids.map(|id| (id, format!("the launch configuration {name}"))));
        }
        Ok(named)
    }
}
