//! Calls the API server as the cluster's administrator, from inside the control plane's node.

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

/// A client that calls the API server through the node's agent. kubectl takes many seconds to start
/// under emulation, so it is used only for the steps that a user would do with it.
#[derive(Clone, Copy)]
pub(super) struct Api<'a>(pub(super) &'a Node);

impl Api<'_> {
    /// Extracts the administrator's certificate and key on the node. Call this before any request.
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

    /// The lines of the API server's `/readyz` that are not ok. They cover etcd too.
    pub(super) async fn failing_checks(self) -> Result<Vec<String>> {
        let (_, body) = self.request("GET", "/readyz", "").await?;
        Ok(body.lines().filter(|line| !line.ends_with("ok")).map(str::to_owned).collect())
    }

    pub(super) async fn snapshot(self) -> Result<Snapshot> {
        Ok(Snapshot { pods: self.list(PODS).await?, warnings: self.list(WARNINGS).await? })
    }

    /// Returns `state`, unless it is not ready and one of the pods that `is_needed` selects is not
    /// ready either. That pod is then the likely cause, so its state is returned.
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

/// The message in the body of an error reply.
fn message(body: &str) -> String {
    serde_json::from_str::<Value>(body)
        .map_or(body.to_owned(), |it| text(&it["message"]).to_owned())
}
