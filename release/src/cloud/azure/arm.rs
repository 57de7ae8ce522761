//! The conventions of Azure Resource Manager (ARM): resource ids, API versions, paged lists, and
//! long-running operations.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use kbake_common::fail;
use kbake_common::transfers::Transfers;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::settings::Azure;
use crate::auth::azure;
use crate::cloud::label::Tags;
use crate::environment::variable;
use crate::net::quote;
use crate::net::rest::{Call, Reply, Rest, Tolerate, below, endpoint};
use crate::wait::await_ready;

const ENDPOINT: &str = "AZURE_RESOURCE_MANAGER_ENDPOINT";
/// The API version for each kind of resource. Each is old enough for the national clouds to have it.
const API_VERSIONS: [(&str, &str); 9] = [
    ("disks", "2024-03-02"),
    ("galleries", "2024-03-03"),
    ("images", "2024-07-01"),
    ("locations", "2024-07-01"),
    ("roleAssignments", "2022-04-01"),
    ("skus", "2021-07-01"),
    ("virtualMachineScaleSets", "2024-07-01"),
    ("virtualMachines", "2024-07-01"),
    ("virtualNetworks", "2024-05-01"),
];
const COMPUTE: &str = "providers/Microsoft.Compute";

/// A client for one resource group.
pub(super) struct Arm {
    pub(super) rest: Rest,
    /// The longest wait for one operation.
    pub(super) wait: Duration,
    /// The resource group's id.
    pub(super) group: String,
    subscription: String,
    root: Url,
}

/// The fields that every resource has. `P` holds the properties that are particular to its kind.
#[derive(Deserialize)]
pub(super) struct Resource<P = ()> {
    pub(super) id: String,
    pub(super) name: String,
    pub(super) location: String,
    pub(super) tags: Option<Tags>,
    properties: Properties<P>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Properties<P> {
    provisioning_state: String,
    #[serde(flatten)]
    particular: P,
}

impl<P> Resource<P> {
    pub(super) fn properties(&self) -> &P {
        &self.properties.particular
    }

    /// What Azure is doing to the resource, such as `Updating`, or `Succeeded` or `Failed` afterwards.
    pub(super) fn state(&self) -> &str {
        &self.properties.provisioning_state
    }
}

/// An item of a list, where only its name matters.
#[derive(Deserialize)]
pub(super) struct Named {
    pub(super) name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<T> {
    value: Vec<T>,
    next_link: Option<String>,
}

#[derive(Deserialize)]
struct Operation {
    status: String,
    error: Option<ErrorDetail>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ErrorDetail {
    code: String,
    message: String,
}

/// Whether an operation or a resource in this state has stopped changing.
fn is_final(state: &str) -> bool {
    matches!(state, "Succeeded" | "Failed" | "Canceled")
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

    /// The id of a compute resource in the resource group, such as `disks/one`.
    pub(super) fn in_group(&self, path: &str) -> String {
        format!("{}/{COMPUTE}/{path}", self.group)
    }

    /// The id of a list of compute resources that spans the subscription.
    pub(super) fn in_subscription(&self, path: &str) -> String {
        format!("{}/{COMPUTE}/{path}", self.subscription)
    }

    /// A request for the resource `id`, with the API version for its kind.
    pub(super) fn call(&self, method: Method, id: &str) -> Call {
        let lower = id.to_lowercase();
        let kind = lower.rsplit("/providers/microsoft.").next().and_then(|it| it.split('/').nth(1));
        let is_kind = |name: &str| kind.is_some_and(|kind| kind.eq_ignore_ascii_case(name));
        let version = API_VERSIONS.iter().find(|(name, _)| is_kind(name));
        Call::new(method, below(&self.root, id.split('/').skip(1)))
            .query_if("api-version", version.map(|(_, version)| *version))
    }

    /// The resource `id`, or `None` if it does not exist.
    pub(super) async fn get<T: DeserializeOwned>(&self, id: &str) -> Result<Option<T>> {
        self.rest.json(self.call(Method::GET, id)).await.tolerate(&[404])
    }

    /// The items on all pages of the list at `id`.
    pub(super) async fn list<T: DeserializeOwned>(&self, id: &str) -> Result<Vec<T>> {
        self.list_from(self.call(Method::GET, id)).await
    }

    /// The items on the page that `call` requests, and on all that follow it.
    pub(super) async fn list_from<T: DeserializeOwned>(&self, mut call: Call) -> Result<Vec<T>> {
        let mut all = Vec::new();
        loop {
            let page: Page<T> = self.rest.json(call).await?;
            all.extend(page.value);
            match page.next_link.filter(|link| !link.is_empty()) {
                Some(link) => call = self.follow(&link)?,
                None => return Ok(all),
            }
        }
    }

    /// A request for a link in a reply. A link to another server is refused, as it would get the token.
    fn follow(&self, link: &str) -> Result<Call> {
        let url = Url::parse(link)?;
        ensure!(
            url.origin() == self.root.origin(),
            "Azure's reply links to another server, {}",
            url.origin().ascii_serialization()
        );
        Ok(Call::get(url))
    }

    /// Sends a request that may start an operation, waits for that, and returns the final reply.
    pub(super) async fn change(&self, call: Call) -> Result<Reply> {
        let request = call.to_string();
        let accepted = self.rest.send(call).await?;
        if let Some(link) = accepted.header("azure-asyncoperation") {
            let poll = || async {
                let operation: Operation = self.rest.json(self.follow(link)?).await?;
                Ok(is_final(&operation.status).then_some(operation))
            };
            let Operation { status, error } = await_ready(&request, self.wait, poll).await?;
            if status != "Succeeded" {
                let ErrorDetail { code, message } = error.unwrap_or_default();
                bail!("{request}: {}", quote(&format!("{status}: {code}: {message}"), None));
            }
        }
        let is_pending = accepted.status == StatusCode::ACCEPTED;
        let Some(link) = accepted.header("location").filter(|_| is_pending) else {
            return Ok(accepted);
        };
        let poll = || async {
            let reply = self.rest.send(self.follow(link)?).await?;
            Ok((reply.status != StatusCode::ACCEPTED).then_some(reply))
        };
        await_ready(&request, self.wait, poll).await
    }

    /// Creates the resource `id`, and waits until Azure has finished.
    pub(super) async fn put(&self, id: &str, spec: &Value) -> Result<()> {
        self.change(self.call(Method::PUT, id).json(spec)).await.map(drop)
    }

    /// Deletes the resource `id`, if it exists.
    pub(super) async fn delete(&self, id: &str) -> Result<()> {
        self.change(self.call(Method::DELETE, id)).await.tolerate(&[404]).map(drop)
    }

    /// Returns the resource `id` once no operation on it is in progress.
    pub(super) async fn await_settled<P: DeserializeOwned>(&self, id: &str) -> Result<Resource<P>> {
        let poll = || async {
            let Some(resource) = self.get::<Resource<P>>(id).await? else {
                fail!("{id} has been deleted"; "run the command again");
            };
            Ok(is_final(resource.state()).then_some(resource))
        };
        await_ready(&format!("the operation on {id}"), self.wait, poll).await
    }
}
