//! The calls of ECR's API that pushing and pulling need.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use kbake_common::retry::Fault;
use kbake_common::transfers::Transfers;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Method, Request};
use serde_json::{Value, json};
use url::Url;

use super::Address;
use crate::auth::Secret;
use crate::auth::aws::{self, Aws, Call, CredentialChoice, Payload, Refusal};
use crate::net::renewal_time;

pub(crate) struct Ecr {
    aws: Aws,
    transfers: Transfers,
    address: Address,
    endpoint: Url,
}

impl Ecr {
    pub(crate) async fn connect(address: Address, transfers: &Transfers) -> Result<Self> {
        let choice = CredentialChoice { profile: None, region: Some(address.region.clone()) };
        let aws = Aws::load(transfers, choice).await?;
        let endpoint = match aws.custom_endpoint("ECR")? {
            Some(endpoint) => endpoint,
            None => {
                let service = if address.fips { "ecr-fips" } else { "api.ecr" };
                let region = &address.region;
                format!("https://{service}.{region}.{}", aws::domain(region)).parse()?
            }
        };
        Ok(Self { aws, transfers: transfers.clone(), address, endpoint })
    }

    /// A password for the registry, and when to renew it. The caller retries this call.
    pub(crate) async fn token(&self) -> Result<(Secret, SystemTime), Fault> {
        let reply = self.call("GetAuthorizationToken", json!({})).await?;
        let reply = reply.map_err(|refusal| refusal.into_fault("ecr:GetAuthorizationToken"))?;
        let read = |data: &Value| {
            let pair = BASE64_STANDARD.decode(data["authorizationToken"].as_str()?).ok()?;
            let (user, password) = str::from_utf8(&pair).ok()?.split_once(':')?;
            let expiry = Duration::try_from_secs_f64(data["expiresAt"].as_f64()?).ok()?;
            let secret = Secret::Password { user: user.to_owned(), password: password.to_owned() };
            Some((secret, renewal_time(SystemTime::UNIX_EPOCH.checked_add(expiry)?)))
        };
        Ok(read(&reply["authorizationData"][0]).context("ECR's reply holds no token")?)
    }

    pub(crate) async fn has_repository(&self, name: &str) -> Result<bool> {
        Ok(self.describe(name).await?.is_some())
    }

    /// Whether all of the repository's tags are immutable. One with exclusions counts as mutable.
    pub(crate) async fn has_immutable_tags(&self, name: &str) -> Result<bool> {
        let found = self.describe(name).await?.unwrap_or_default();
        Ok(found["repositories"][0]["imageTagMutability"] == "IMMUTABLE")
    }

    /// Describes one repository. It takes no list, because ECR fails a whole list on the first name that is missing.
    async fn describe(&self, name: &str) -> Result<Option<Value>> {
        let input = json!({ "registryId": self.address.account, "repositoryNames": [name] });
        self.ask("DescribeRepositories", input, "RepositoryNotFoundException").await
    }

    pub(crate) async fn create_repository(&self, name: &str) -> Result<()> {
        let input = json!({ "registryId": self.address.account, "repositoryName": name });
        self.ask("CreateRepository", input, "RepositoryAlreadyExistsException").await.map(drop)
    }

    /// Those of `names` that no creation template would make at their first push.
    pub(crate) async fn not_made_on_push<'a>(
        &self,
        mut names: Vec<&'a str>,
    ) -> Result<Vec<&'a str>> {
        let mut input = json!({});
        while !names.is_empty() {
            // A denial counts as no templates, so that an account without any needs no permission.
            let page =
                self.ask("DescribeRepositoryCreationTemplates", input, "AccessDeniedException");
            let page = page.await?.unwrap_or_default();
            for template in page["repositoryCreationTemplates"].as_array().into_iter().flatten() {
                names.retain(|name| !makes_on_push(template, name));
            }
            let Some(token) = page["nextToken"].as_str() else { break };
            input = json!({ "nextToken": token });
        }
        Ok(names)
    }

    /// The reply, or `None` if the call was refused with the `expected` code.
    async fn ask(&self, action: &str, input: Value, expected: &str) -> Result<Option<Value>> {
        let attempt = || async {
            match self.call(action, input.clone()).await? {
                Ok(reply) => Ok(Some(reply)),
                Err(refusal) if refusal.code == expected => Ok(None),
                Err(refusal) => Err(refusal.into_fault(&format!("ecr:{action}"))),
            }
        };
        self.transfers.retry(attempt).await
    }

    async fn call(&self, action: &str, input: Value) -> Result<Result<Value, Refusal>, Fault> {
        let mut request = Request::new(Method::POST, self.endpoint.clone());
        let headers = request.headers_mut();
        let target = format!("AmazonEC2ContainerRegistry_V20150921.{action}");
        headers.insert("x-amz-target", target.parse()?);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-amz-json-1.1"));

        let (region, payload) = (&self.address.region, Some(Payload::of(input.to_string())));
        Ok(match self.aws.send(Call { service: "ecr", region, request, payload }).await? {
            Ok(response) => Ok(serde_json::from_slice(&self.aws.read(response).await?)
                .context("ECR's reply is not JSON")?),
            Err(refusal) => Err(refusal),
        })
    }
}

fn makes_on_push(template: &Value, repository: &str) -> bool {
    let covers = |prefix: &str| {
        prefix == "ROOT" || repository.starts_with(&format!("{}/", prefix.trim_end_matches('/')))
    };
    template["prefix"].as_str().is_some_and(covers)
        && template["appliedFor"].as_array().is_some_and(|it| it.contains(&"CREATE_ON_PUSH".into()))
}
