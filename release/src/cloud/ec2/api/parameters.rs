//! SSM's calls on parameters that name images.

use anyhow::Result;
use aws_sdk_ssm::types::{ParameterStringFilter, ParameterType};

use super::Api;

/// The data type that launch templates can resolve.
const IMAGE: &str = "aws:ec2:image";
/// How many parameters GetParameters accepts.
const MOST_PER_CALL: usize = 10;

impl Api {
    pub(crate) async fn parameter(&self, name: &str) -> Result<Option<String>> {
        let send = || self.ssm.get_parameter().name(name).send();
        let reply = self.call_expecting("ssm:GetParameter", &["ParameterNotFound"], send).await?;
        Ok(reply.ok().and_then(|reply| reply.parameter?.value))
    }

    /// SSM validates the image after it has answered, so success does not mean that the value was stored.
    pub(crate) async fn put_parameter(&self, name: &str, ami: &str) -> Result<()> {
        let call = self.ssm.put_parameter().name(name).value(ami).overwrite(true);
        let call = call.r#type(ParameterType::String).data_type(IMAGE);
        self.call("ssm:PutParameter", || call.clone().send()).await.map(drop)
    }

    /// The name and value of every parameter that is not encrypted, as any of them may hold an AMI's id.
    pub(crate) async fn text_parameters(&self) -> Result<Vec<(String, String)>> {
        let filter = ParameterStringFilter::builder().key("Type").option("Equals");
        let filter = filter.values("String").values("StringList").build()?;
        let call = self.ssm.describe_parameters().parameter_filters(filter).max_results(50);
        let send = |token| call.clone().set_next_token(token).send();
        let found =
            self.list("ssm:DescribeParameters", send, |page| (page.parameters, page.next_token));
        let names = Vec::from_iter(found.await?.into_iter().filter_map(|parameter| parameter.name));

        // One batch at a time, because SSM throttles an account at 40 requests a second.
        let mut all = Vec::new();
        for batch in names.chunks(MOST_PER_CALL) {
            let send = || self.ssm.get_parameters().set_names(Some(batch.to_vec())).send();
            let parameters =
                self.call("ssm:GetParameters", send).await?.parameters.into_iter().flatten();
            all.extend(parameters.filter_map(|parameter| parameter.name.zip(parameter.value)));
        }
        Ok(all)
    }
}
