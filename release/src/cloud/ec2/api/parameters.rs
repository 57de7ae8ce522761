//! SSM's calls on parameters that name images.

use anyhow::Result;
use aws_sdk_ssm::types::{ParameterStringFilter, ParameterType};

use super::Api;

/// The data type that launch templates can resolve.
const IMAGE: &str = "aws:ec2:image";

impl Api {
    pub(in crate::cloud::ec2) async fn parameter(&self, name: &str) -> Result<Option<String>> {
        let send = || self.ssm.get_parameter().name(name).send();
        let reply = self.call_expecting("ssm:GetParameter", &["ParameterNotFound"], send).await?;
        Ok(reply.ok().and_then(|it| it.parameter?.value))
    }

    /// SSM looks at the image afterwards, so success here does not mean that it was written.
    pub(in crate::cloud::ec2) async fn put_parameter(&self, name: &str, ami: &str) -> Result<()> {
        let call = self.ssm.put_parameter().name(name).value(ami).overwrite(true);
        let call = call.r#type(ParameterType::String).data_type(IMAGE);
        self.call("ssm:PutParameter", || call.clone().send()).await.map(drop)
    }

    /// The names of all parameters of the data type that kbake writes.
    pub(in crate::cloud::ec2) async fn image_parameters(&self) -> Result<Vec<String>> {
        let filter =
            ParameterStringFilter::builder().key("DataType").option("Equals").values(IMAGE);
        let call =
            self.ssm.describe_parameters().parameter_filters(filter.build()?).max_results(50);
        let send = |token| call.clone().set_next_token(token).send();
        let found = self.list("ssm:DescribeParameters", send, |it| (it.parameters, it.next_token));
        Ok(found.await?.into_iter().filter_map(|it| it.name).collect())
    }
}
