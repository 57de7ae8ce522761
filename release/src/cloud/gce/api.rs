//! The conventions of Compute Engine's API: paths in a project, pages, and operations.

use std::time::Duration;

use anyhow::{Result, bail};
use kbake_common::transfers::Transfers;
use reqwest::Method;
use serde_json::Value;
use url::Url;

use crate::auth::google;
use crate::cloud::rest::await_ready;
use crate::cloud::rest::described::{items, text};
use crate::net::quote;
use crate::net::rest::{Call, Rest, Tolerate, below};
use crate::random;

pub(super) struct Api {
    pub(super) rest: Rest,
    pub(super) project: String,
    pub(super) wait: Duration,
    root: Url,
}

impl Api {
    pub(super) fn new(transfers: &Transfers, project: String, wait: Duration) -> Result<Self> {
        let root = below(&google::service("compute")?, ["projects", &project]);
        Ok(Self { rest: google::client(transfers)?, project, wait, root })
    }

    /// A call on `path` in the project. No name in GCE has a slash.
    pub(super) fn call(&self, method: Method, path: &str) -> Call {
        Call::new(method, below(&self.root, path.split('/')))
    }

    /// The same, for a change that GCE makes only once, however often it is sent.
    pub(super) fn once(&self, method: Method, path: &str) -> Result<Call> {
        Ok(self.call(method, path).query("requestId", &random::uuid(&random::hex()?)))
    }

    pub(super) async fn get(&self, path: &str) -> Result<Option<Value>> {
        self.rest.json(self.call(Method::GET, path)).await.tolerate(&[404])
    }

    /// Every item at `path`. An aggregated list has them by zone or region.
    pub(super) async fn list(&self, path: &str) -> Result<Vec<Value>> {
        let kind = path.strip_prefix("aggregated").unwrap_or_default();
        let (mut all, mut token) = (Vec::new(), None);
        loop {
            let page: Value = self
                .rest
                .json(self.call(Method::GET, path).query_if("pageToken", token.as_deref()))
                .await?;
            let scopes = page["items"].as_object().into_iter().flat_map(|scopes| scopes.values());
            all.extend(
                scopes.flat_map(|scope| items(scope, kind)).chain(items(&page, "/items")).cloned(),
            );
            token = page["nextPageToken"].as_str().map(str::to_owned);
            if token.is_none() {
                return Ok(all);
            }
        }
    }

    /// Makes a change, and waits until its operation is done.
    pub(super) async fn change(&self, call: Call) -> Result<()> {
        let what = call.to_string();
        let begun: Value = self.rest.json(call).await?;
        let zone = text(&begun, "/zone").rsplit_once('/').map(|(_, zone)| format!("zones/{zone}"));
        let path =
            format!("{}/operations/{}", zone.as_deref().unwrap_or("global"), text(&begun, "/name"));
        let look = || async { Ok(self.get(&path).await?.filter(|it| it["status"] == "DONE")) };
        let done = await_ready(&what, self.wait, look).await?;
        if let Some(error) = items(&done, "/error/errors").first() {
            bail!(
                "{what}: {}",
                quote(&format!("{}: {}", text(error, "/code"), text(error, "/message")), None)
            );
        }
        Ok(())
    }

    /// Removes what is at `path`, if anything is.
    pub(super) async fn delete(&self, path: &str) -> Result<()> {
        self.change(self.once(Method::DELETE, path)?).await.tolerate(&[404]).map(drop)
    }
}
