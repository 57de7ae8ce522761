//! Waits for the nodes and the control plane.

use anyhow::Result;
use serde_json::Value;

use super::api::Api;
use super::needs::CONTROL_PLANE;
use super::nodes::Node;
use super::status::{is_on_host_network, node_fault, text};
use super::wait::{State, Waiter};

/// The controller manager creates this account, so its presence shows that the manager is working.
/// The manager's probe does not: it already passes while the manager waits to be elected leader.
const DEFAULT_ACCOUNT: &str = "/api/v1/namespaces/default/serviceaccounts/default";

/// Waits until each of the four static pods has passed its probe, and the API server its own checks.
pub(super) async fn await_control_plane(api: Api<'_>, waiter: &Waiter) -> Result<()> {
    let poll = || async {
        let snapshot = api.snapshot().await?;
        let state = |name| snapshot.pod_named("kube-system", &format!("{name}-{}", api.0.name));
        let failing = api.failing_checks().await?.into_iter();
        let failing = failing.map(|check| State::failing("the API server is not ready", check));
        let is_idle = api.get(DEFAULT_ACCOUNT).await?.is_null();
        let idle = is_idle
            .then(|| State::Waiting("the controller manager has not started its work".into()));
        Ok(State::worst(CONTROL_PLANE.map(state).into_iter().chain(failing).chain(idle)))
    };
    waiter.until(poll).await
}

/// Waits until each of `nodes` is Ready.
pub(super) async fn await_ready(api: Api<'_>, nodes: &[Node], waiter: &Waiter) -> Result<()> {
    let poll = || async {
        for node in nodes {
            if let Some(fault) = node_fault(&api.get(&path(node)).await?) {
                // A node may be waiting for a network addon, whose pods run on the host's network.
                let state = State::failing(format!("{} is not Ready", node.name), fault);
                return api.unless_starting(state, is_on_host_network).await;
            }
        }
        Ok(State::Ready)
    };
    waiter.until(poll).await
}

/// Reboots `node`, and waits until its kubelet has reported from the new boot.
pub(super) async fn reboot(api: Api<'_>, node: &Node, waiter: &Waiter) -> Result<()> {
    let boot_id = |node: Value| text(&node["status"]["nodeInfo"]["bootID"]).to_owned();
    let (old_id, boots) = (boot_id(api.get(&path(node)).await?), node.agent.boots());
    node.run(&["restart"]).await?;
    waiter.note(format!("{} has not come up again", node.name));
    node.agent.await_boot(boots + 1).await?;

    let poll = || async {
        let is_old = boot_id(api.get(&path(node)).await?) == old_id;
        let silent = State::failing(format!("{} is up", node.name), "its kubelet has not reported");
        Ok(if is_old { silent } else { State::Ready })
    };
    waiter.until(poll).await
}

fn path(node: &Node) -> String {
    format!("/api/v1/nodes/{}", node.name)
}
