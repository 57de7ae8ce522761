//! The conventions of Compute Engine's API: paths in a project, paged lists, and operations.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};
use kbake_common::transfers::Transfers;
use reqwest::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use crate::auth::google;
use crate::net::quote;
use crate::net::rest::{Call, Rest, Tolerate, below};
use crate::random;
use crate::wait::await_ready;

/// A client for one project.
pub(super) struct Api {
    pub(super) rest: Rest,
    pub(super) project: String,
    /// The longest wait for one operation.
    pub(super) wait: Duration,
    root: Url,
}

/// The resources of one kind in all zones and regions.
pub(super) struct Aggregated<T> {
    pub(super) items: Vec<T>,
    /// The zones and regions that did not answer, and whose resources are missing from `items`.
    pub(super) unreachable: Vec<String>,
}

/// One page of a list. Google leaves out every field that would be empty.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<Items: Default> {
    #[serde(default)]
    items: Items,
    #[serde(default)]
    unreachables: Vec<String>,
    next_page_token: Option<String>,
}

/// One zone's or region's part of an aggregated list. Its field is named after the kind of resource.
#[derive(Deserialize)]
struct Scope<T> {
    #[serde(default = "Vec::new", alias = "disks", alias = "instances")]
    #[serde(alias = "instanceTemplates", alias = "instanceGroupManagers")]
    items: Vec<T>,
    warning: Option<Notice>,
}

/// A warning or an error.
#[derive(Deserialize)]
struct Notice {
    code: String,
    #[serde(default)]
    message: String,
}

#[derive(Deserialize)]
struct Operation {
    name: String,
    status: String,
    /// The zone's URL. A global operation has none.
    zone: Option<String>,
    error: Option<OperationError>,
}

#[derive(Deserialize)]
struct OperationError {
    errors: Vec<Notice>,
}

impl Api {
    pub(super) fn new(transfers: &Transfers, project: String, wait: Duration) -> Result<Self> {
        let root = below(&google::endpoint_of("compute", "compute/v1/")?, ["projects"]);
        Ok(Self { rest: google::client(transfers)?, project, wait, root })
    }

    /// A request for `path`, which is in this project unless it starts with `projects/`.
    pub(super) fn call(&self, method: Method, path: &str) -> Call {
        let url = match path.strip_prefix("projects/") {
            Some(with_project) => below(&self.root, with_project.split('/')),
            None => below(&self.root, [&*self.project].into_iter().chain(path.split('/'))),
        };
        Call::new(method, url)
    }

    /// A request with a unique id, so that GCE carries it out only once even if it is retried.
    pub(super) fn idempotent_call(&self, method: Method, path: &str) -> Result<Call> {
        Ok(self.call(method, path).query("requestId", &random::uuid(&random::hex()?)))
    }

    /// The resource at `path`, or `None` if it does not exist.
    pub(super) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        self.rest.json(self.call(Method::GET, path)).await.tolerate(&[404])
    }

    /// The items on all pages of the list at `path`.
    pub(super) async fn list<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>> {
        let pages = self.pages::<Vec<T>>(path).await?;
        Ok(pages.into_iter().flat_map(|page| page.items).collect())
    }

    /// Lists the resources of one `kind`, such as `disks`, in all zones and regions.
    pub(super) async fn aggregated<T: DeserializeOwned>(
        &self,
        kind: &str,
    ) -> Result<Aggregated<T>> {
        let mut all = Aggregated { items: Vec::new(), unreachable: Vec::new() };
        for page in self.pages::<BTreeMap<String, Scope<T>>>(&format!("aggregated/{kind}")).await? {
            all.unreachable.extend(page.unreachables);
            for (name, scope) in page.items {
                all.items.extend(scope.items);
                if scope.warning.is_some_and(|warning| warning.code == "UNREACHABLE") {
                    all.unreachable.push(name);
                }
            }
        }
        Ok(all)
    }

    async fn pages<Items: Default + DeserializeOwned>(
        &self,
        path: &str,
    ) -> Result<Vec<Page<Items>>> {
        let mut pages = Vec::new();
        let mut token = None;
        loop {
            let call = self.call(Method::GET, path).query_if("pageToken", token.as_deref());
            let mut page: Page<Items> = self.rest.json(call).await?;
            token = page.next_page_token.take();
            pages.push(page);
            if token.is_none() {
                return Ok(pages);
            }
        }
    }

    /// Sends a request that starts an operation, and waits until the operation is done.
    pub(super) async fn change(&self, call: Call) -> Result<()> {
        let request = call.to_string();
        let Operation { name, zone, .. } = self.rest.json(call).await?;
        let path = match zone {
            Some(zone) => format!("zones/{}/operations/{name}", last_segment(&zone)),
            None => format!("global/operations/{name}"),
        };
        let poll = || async {
            Ok(self.get::<Operation>(&path).await?.filter(|operation| operation.status == "DONE"))
        };
        if let Some(OperationError { errors }) = await_ready(&request, self.wait, poll).await?.error
        {
            let errors = errors.iter().map(|error| format!("{}: {}", error.code, error.message));
            bail!("{request}: {}", quote(&Vec::from_iter(errors).join("; "), None));
        }
        Ok(())
    }

    /// Deletes the resource at `path`, if it exists.
    pub(super) async fn delete(&self, path: &str) -> Result<()> {
        self.change(self.idempotent_call(Method::DELETE, path)?).await.tolerate(&[404]).map(drop)
    }
}

/// The name at the end of a resource's URL.
pub(super) fn last_segment(url: &str) -> &str {
    url.rsplit_once('/').map_or(url, |(_, name)| name)
}
