//! Saves the logs of a cluster that has failed a check, in the folder that holds its consoles.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use kbake_common::atomic;

use super::nodes::{Node, Nodes};

/// How long to wait for one log. A broken node may never answer.
const TIME_LIMIT: Duration = Duration::from_mins(1);
/// The name of each log file, and the call of node.sh that prints it.
const OF_EACH_NODE: [(&str, &[&str]); 4] = [
    ("kubelet.log", &["journal", "kubelet"]),
    ("containerd.log", &["journal", "containerd"]),
    ("kubeadm.log", &["kubeadm_log"]),
    ("pods.log", &["pod_logs"]),
];
const OF_THE_CLUSTER: [(&str, &[&str]); 2] = [
    (
        "events.txt",
        &["run_kubectl", "get", "events", "--all-namespaces", "--sort-by=.lastTimestamp"],
    ),
    ("objects.txt", &["run_kubectl", "get", "nodes,all", "--all-namespaces", "--output=wide"]),
];

pub(super) async fn save(nodes: &Nodes, folder: &Path) -> Result<()> {
    let mut saves = Vec::new();
    for node in nodes.iter() {
        for (name, command) in OF_EACH_NODE {
            saves.push(save_one(node, command, folder.join(format!("{}-{name}", node.name))));
        }
    }
    for (name, command) in OF_THE_CLUSTER {
        saves.push(save_one(nodes.control_plane(), command, folder.join(name)));
    }
    try_join_all(saves).await.map(drop)
}

/// Saves the output of `command` to `path`. If the node cannot run it, the file holds the reason.
async fn save_one(node: &Node, command: &[&str], path: impl AsRef<Path>) -> Result<()> {
    let is_up = node.agent.boots() > 0 && node.guest.end().is_none();
    if !is_up {
        return atomic::write(path.as_ref(), format!("{} is not up\n", node.name));
    }
    let text = match tokio::time::timeout(TIME_LIMIT, node.run(command)).await {
        Ok(output) => output.unwrap_or_else(|error| format!("{error:#}\n")),
        Err(_) => format!("{} does not answer\n", node.name),
    };
    atomic::write(path.as_ref(), text)
}
