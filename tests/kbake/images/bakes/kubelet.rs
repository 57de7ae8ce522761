//! Joins a guest to a real API server the way that kubeadm does: by files at its paths.

use serde_json::json;

use crate::images::rig::guest::{Guest, SERVERS};
use crate::images::rig::{folder, write};
use crate::support::Run;
use crate::support::cluster::Cluster;
use crate::support::process::wait_for;

/// The image of the pod. No registry has it.
pub(super) const APP: &str = "app.example/app:1";
/// The port on which a guest finds the API server.
pub(super) const API_PORT: u16 = 6443;

/// Asserts that the shipped unit makes the node Ready, and that it then runs a pod of `APP`.
pub(super) fn assert_runs_a_pod(guest: &Guest, cluster: &Cluster, flags: &str) {
    let configuration = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "cgroupDriver": "systemd",
    });
    let network = json!({
        "cniVersion": "0.4.0",
        "name": "pods",
        "plugins": [{ "type": "bridge", "isGateway": true, "ipam": { "type": "host-local", "subnet": "10.244.0.0/24" } }],
    });
    // The guest has no default route for kubelet to find its address by.
    guest.run(&format!(
        "mkdir -p /var/lib/kubelet
         echo '{network}' >/etc/cni/net.d/10-pods.conflist
         echo '{}' >/etc/kubernetes/kubelet.conf
         echo 'KUBELET_KUBEADM_ARGS=\"--node-ip=10.0.2.15 {flags}\"' >/var/lib/kubelet/kubeadm-flags.env
         echo '{configuration}' >/var/lib/kubelet/config.yaml",
        cluster.kubeconfig(&format!("{SERVERS}:{API_PORT}")),
    ));
    let field = |object: &str, path: &str| {
        let output =
            cluster.kubectl().args(["get", object, &format!("--output=jsonpath={path}")]).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    let _logs = LogsOnFailure(guest);
    wait_for("a Ready node", 180, || {
        field("node/node", r#"{.status.conditions[?(@.type=="Ready")].status}"#) == "True"
    });

    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": { "name": "app" },
        "spec": { "nodeName": "node", "containers": [{ "name": "app", "image": APP, "imagePullPolicy": "Never" }] },
    });
    let folder = folder();
    cluster
        .kubectl()
        .args(["create", "-f"])
        .arg(write(folder.path().join("pod.json"), pod.to_string()))
        .succeeds();
    wait_for("a running pod", 180, || {
        field("pod/app", "{.status.phase} {.status.podIP}").starts_with("Running 10.244.0.")
    });
}

struct LogsOnFailure<'a>(&'a Guest);

impl Drop for LogsOnFailure<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ =
                self.0.ssh("sudo journalctl -n 60 -u kubelet -u containerd -u docker >&2").status();
        }
    }
}
