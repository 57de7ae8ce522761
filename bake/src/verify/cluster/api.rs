//! Speaks to the API server as its administrator, from the control plane's own node.

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::nodes::Node;
use super::status::{Snapshot, items, text};
use super::wait::State;
use crate::vm::Https;

const PORT: u16 = 6443;
const IDENTITY: &str = "/var/lib/kbake-verify/admin.pem";
const PODS: &str = "/api/v1/pods";
const WARNINGS: &str = "/api/v1/events?fieldSelector=type%3DWarning";

/// kubectl takes an emulated node many seconds to start, so it is run only where users run it.
#[derive(Clone, Copy)]
pub(super) struct Api<'a>(pub(super) &'a Node);

impl Api<'_> {
    /// Must come before any request.
    pub(super) async fn log_in(self) -> Result<()> {
        self.0.run(&["save_identity", IDENTITY]).await.map(drop)
    }

    pub(super) async fn kubectl(self, arguments: &[&str], input: &str) -> Result<String> {
        self.0.run_with(&[&["run_kubectl"], arguments].concat(), input).await
    }

    /// The object at `path`, or null if there is none.
    pub(super) async fn get(self, path: &str) -> Result<Value> {
        match self.request("GET", path, "").await? {
            (200, body) => Ok(serde_json::from_str(&body)?),
            (404, _) => Ok(Value::Null),
            (_, body) => bail!("the API server says: {}", message(&body)),
        }
    }

    /// Adds `object` to the collection at `path`, unless it is there already.
    pub(super) async fn create(self, path: &str, object: &Value) -> Result<()> {
        match self.request("POST", path, &object.to_string()).await? {
            (201 | 409, _) => Ok(()),
            (_, body) => bail!("the API server says: {}", message(&body)),
        }
    }

    /// Those of the server's own checks of its health that fail, which include etcd's.
    pub(super) async fn failing_checks(self) -> Result<Vec<String>> {
        let (_, body) = self.request("GET", "/readyz", "").await?;
        Ok(body.lines().filter(|line| !line.ends_with("ok")).map(str::to_owned).collect())
    }

    pub(super) async fn snapshot(self) -> Result<Snapshot> {
        Ok(Snapshot { pods: self.list(PODS).await?, warnings: self.list(WARNINGS).await? })
    }

    /// `state`, unless one of the pods that it depends on is still starting, which then counts first.
    pub(super) async fn unless_starting(
        self,
        state: State,
        is_needed: fn(&Value) -> bool,
    ) -> Result<State> {
        if state == State::Ready {
            return Ok(state);
        }
        let needed = State::worst(self.snapshot().await?.pods_where(is_needed));
        Ok(if needed == State::Ready { state } else { needed })
    }

    async fn list(self, path: &str) -> Result<Vec<Value>> {
        Ok(items(&self.get(path).await?["items"]).to_vec())
    }

    async fn request(self, method: &str, path: &str, body: &str) -> Result<(u16, String)> {
        let request = Https { port: PORT, identity: IDENTITY, method, path, body };
        self.0.agent.https(&request).await.context("the API server does not answer")
    }
}

/// The message of a refusal.
fn message(body: &str) -> String {
    serde_json::from_str::<Value>(body)
        .map_or(body.to_owned(), |it| text(&it["message"]).to_owned())
}
