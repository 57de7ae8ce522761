//! Joins a guest to a real API server the way that kubeadm does: by files at its paths.

use serde_json::{Value, json};

use crate::images::rig::guest::{Guest, SERVERS};
use crate::images::rig::{folder, write};
use crate::support::Run;
use crate::support::cluster::Cluster;
use crate::support::process::wait_for;

/// The image of the pod. No registry has it.
pub(super) const APP: &str = "app.example/app:1";
/// The port on which a guest finds the API server.
pub(super) const API_PORT: u16 = 6443;

/// A drop-in that adds a second runtime, in the form of containerd 1.7 and as Notepad saves it.
pub(super) const CRUN: &str =
    "\u{feff}[plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.crun]\r
runtime_type = 'io.containerd.runc.v2'\r
options = { BinaryName = '/usr/bin/crun', SystemdCgroup = true }\r
";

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
    let _logs = LogsOnFailure(guest);
    wait_for("a Ready node", 180, || {
        field(cluster, "node/node", r#"{.status.conditions[?(@.type=="Ready")].status}"#) == "True"
    });
    run_pod(cluster, "app", None);
}

/// Asserts that a node which has run its first pod runs another with the runtime called `handler`.
pub(super) fn assert_runs_a_pod_with(handler: &str, guest: &Guest, cluster: &Cluster) {
    let _logs = LogsOnFailure(guest);
    let class = json!({
        "apiVersion": "node.k8s.io/v1",
        "kind": "RuntimeClass",
        "metadata": { "name": handler },
        "handler": handler,
    });
    create(cluster, &class);
    run_pod(cluster, "second", Some(handler));
}

fn run_pod(cluster: &Cluster, name: &str, runtime: Option<&str>) {
    let container = json!({ "name": "app", "image": APP, "imagePullPolicy": "Never" });
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": { "name": name },
        "spec": { "nodeName": "node", "runtimeClassName": runtime, "containers": [container] },
    });
    create(cluster, &pod);
    wait_for("a running pod", 180, || {
        let state = field(cluster, &format!("pod/{name}"), "{.status.phase} {.status.podIP}");
        state.starts_with("Running 10.244.0.")
    });
}

fn create(cluster: &Cluster, object: &Value) {
    let folder = folder();
    let file = write(folder.path().join("object.json"), object.to_string());
    cluster.kubectl().args(["create", "-f"]).arg(file).succeeds();
}

fn field(cluster: &Cluster, object: &str, path: &str) -> String {
    let output =
        cluster.kubectl().args(["get", object, &format!("--output=jsonpath={path}")]).output();
    String::from_utf8(output.unwrap().stdout).unwrap()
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
