//! The conventions of Azure Resource Manager: ids, versions of the API, pages, and long operations.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use kbake_common::transfers::Transfers;
use reqwest::{Method, StatusCode};
use serde_json::Value;
use url::Url;

use super::settings::Azure;
use crate::auth::azure;
use crate::cloud::rest::await_ready;
use crate::cloud::rest::described::{items, text};
use crate::environment::variable;
use crate::net::quote;
use crate::net::rest::{Call, Reply, Rest, Tolerate, below, endpoint};

const ENDPOINT: &str = "AZURE_RESOURCE_MANAGER_ENDPOINT";
/// By the kind of resource. Old enough for the national clouds to have them too.
const API_VERSIONS: [(&str, &str); 6] = [
    ("disks", "2024-03-02"),
    ("galleries", "2024-03-03"),
    ("images", "2024-07-01"),
    ("locations", "2024-07-01"),
    ("virtualMachineScaleSets", "2024-07-01"),
    ("virtualMachines", "2024-07-01"),
];
const PROVIDER: &str = "/providers/Microsoft.Compute/";

pub(super) struct Arm {
    pub(super) rest: Rest,
    pub(super) wait: Duration,
    root: Url,
    subscription: String,
    group: String,
}

impl Arm {
    pub(super) fn new(transfers: &Transfers, subscription: &str, settings: &Azure) -> Result<Self> {
        let address =
            variable(&[ENDPOINT]).unwrap_or_else(|| "https://management.azure.com".to_owned());
        let rest = azure::client(transfers, &address, Some(subscription))?;
        let subscription = format!("/subscriptions/{subscription}");
        Ok(Self {
            root: endpoint(&address, ENDPOINT)?,
            rest,
            wait: settings.wait,
            group: format!("{subscription}/resourceGroups/{}", settings.resource_group),
            subscription,
        })
    }

    /// The id of `path`, such as `disks/one`, in the resource group.
    pub(super) fn in_group(&self, path: &str) -> String {
        format!("{}{PROVIDER}{path}", self.group)
    }

    /// The id of a list that spans the subscription.
    pub(super) fn in_subscription(&self, path: &str) -> String {
        format!("{}{PROVIDER}{path}", self.subscription)
    }

    pub(super) fn call(&self, method: Method, id: &str) -> Call {
        let kind = id.split_once(PROVIDER).and_then(|(_, path)| path.split('/').next());
        let version =
            API_VERSIONS.iter().find(|(name, _)| Some(*name) == kind).map(|(_, version)| *version);
        Call::new(method, below(&self.root, id.split('/').skip(1))).query_if("api-version", version)
    }

    pub(super) async fn get(&self, id: &str) -> Result<Option<Value>> {
        self.rest.json(self.call(Method::GET, id)).await.tolerate(&[404])
    }

    pub(super) async fn list(&self, id: &str) -> Result<Vec<Value>> {
        let (mut all, mut call) = (Vec::new(), self.call(Method::GET, id));
        loop {
            let page: Value = self.rest.json(call).await?;
            all.extend_from_slice(items(&page, "/value"));
            match text(&page, "/nextLink") {
                "" => return Ok(all),
                link => call = self.follow(link)?,
            }
        }
    }

    /// The token goes to no other server than the one that it is for.
    fn follow(&self, link: &str) -> Result<Call> {
        let url = Url::parse(link)?;
        ensure!(
            url.origin() == self.root.origin(),
            "Azure points to another server, {}",
            url.origin().ascii_serialization()
        );
        Ok(Call::get(url))
    }

    /// Makes a change, waits until it is done, and returns the last that Azure said of it.
    pub(super) async fn change(&self, call: Call) -> Result<Value> {
        let what = call.to_string();
        let begun = self.rest.send(call).await?;
        let body = |reply: &Reply| reply.json::<Value>().unwrap_or_default();
        if let Some(operation) = begun.header("azure-asyncoperation") {
            let look = || async {
                let now: Value = self.rest.json(self.follow(operation)?).await?;
                Ok(Some(now).filter(|it| {
                    matches!(text(it, "/status"), "Succeeded" | "Failed" | "Canceled")
                }))
            };
            let done = await_ready(&what, self.wait, look).await?;
            if done["status"] != "Succeeded" {
                let words = ["/status", "/error/code", "/error/message"].map(|it| text(&done, it));
                bail!("{what}: {}", quote(&words.join(": "), None));
            }
        }
        let Some(result) =
            begun.header("location").filter(|_| begun.status == StatusCode::ACCEPTED)
        else {
            return Ok(body(&begun));
        };
        let look = || async {
            let now = self.rest.send(self.follow(result)?).await?;
            Ok((now.status != StatusCode::ACCEPTED).then(|| body(&now)))
        };
        await_ready(&what, self.wait, look).await
    }

    /// Removes the resource, if it is there.
    pub(super) async fn delete(&self, id: &str) -> Result<()> {
        self.change(self.call(Method::DELETE, id)).await.tolerate(&[404]).map(drop)
    }
}

/// What Azure is doing with a resource, or how that ended.
pub(super) fn provisioning_state(resource: &Value) -> &str {
    text(resource, "/properties/provisioningState")
}
