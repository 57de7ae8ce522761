//! The pods and Services that test the cluster's network: a server on each node, and one client.
//!
//! They run overlays/data/verify/probe.sh with programs mounted from the node, so the pause image
//! is enough.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::api::Api;
use super::nodes::{Node, Nodes, PROBE_SCRIPT};
use super::status::{is_on_host_network, text};
use super::wait::{State, Waiter};

const NAMESPACE: &str = "kbake-verify";
/// The name of the client pod, which runs on the last worker.
const CLIENT: &str = "client";
/// The port on which probe.sh's server listens.
const PORT: u16 = 8080;
/// The paths that each pod mounts from its node, read-only.
const BORROWED: [&str; 5] = ["/bin", "/lib", "/lib64", "/usr", PROBE_SCRIPT];

/// The probe pods. Each node's server pod and its Service are named after the node.
pub(super) struct Probes<'a> {
    pub(super) api: Api<'a>,
    pub(super) nodes: &'a Nodes,
    pub(super) waiter: &'a Waiter,
}

impl Probes<'_> {
    pub(super) async fn create(&self, pause_image: &str) -> Result<()> {
        let labels = json!({ "pod-security.kubernetes.io/enforce": "privileged" });
        let namespace = json!({ "metadata": { "name": NAMESPACE, "labels": labels } });
        // Create an account for the pods: the namespace's default one appears only after a delay.
        let mut objects = vec![("serviceaccounts", object(NAMESPACE))];
        objects.push(("pods", pod(CLIENT, self.nodes.last_worker(), pause_image)));
        for node in self.nodes.iter() {
            objects.push(("pods", pod(&node.name, node, pause_image)));
            objects.push(("services", service(&node.name)));
        }
        let create = || async {
            self.api.create("/api/v1/namespaces", &namespace).await?;
            for (kind, object) in &objects {
                self.api.create(&collection(kind), object).await?;
            }
            Ok(State::Ready)
        };
        self.waiter.until(create).await
    }

    pub(super) async fn run_on_each_node(&self) -> Result<()> {
        let poll = || async {
            let snapshot = self.api.snapshot().await?;
            let names = self.nodes.iter().map(|node| &*node.name).chain([CLIENT]);
            Ok(State::worst(names.map(|name| snapshot.pod_named(NAMESPACE, name))))
        };
        self.waiter.until(poll).await
    }

    pub(super) async fn show_their_logs(&self) -> Result<()> {
        for Node { name, .. } in self.nodes.iter() {
            let arguments = ["logs", "--namespace", NAMESPACE, name];
            let logs = || self.api.kubectl(&arguments, "");
            self.await_answer(&format!("the log of the pod on {name}"), name, logs).await?;
        }
        Ok(())
    }

    pub(super) async fn run_commands(&self) -> Result<()> {
        for Node { name, .. } in self.nodes.iter() {
            let arguments = ["exec", "--namespace", NAMESPACE, name, "--", PROBE_SCRIPT, "name"];
            let exec = || self.api.kubectl(&arguments, "");
            self.await_answer(&format!("a command in the pod on {name}"), name, exec).await?;
        }
        Ok(())
    }

    /// Checks that the client reaches the server on each other node, by the pod's IP address.
    pub(super) async fn reach_other_nodes(&self) -> Result<()> {
        let home = &self.nodes.last_worker().name;
        for Node { name, .. } in self.nodes.iter().filter(|node| node.name != *home) {
            let call = || async {
                let address = self.field("pods", name, "/status/podIP").await?;
                self.as_client(["call", &address]).await
            };
            self.await_answer(&format!("a call from {home} to a pod on {name}"), name, call)
                .await?;
        }
        Ok(())
    }

    /// Checks that the client reaches a Service whose pod is on another node, and one whose pod is
    /// on its own.
    pub(super) async fn reach_services(&self, is_bridged: bool) -> Result<()> {
        self.call_service(self.nodes.control_plane()).await?;

        // A call within one node stays on its bridge, so it works only if iptables sees bridged
        // traffic.
        let home = self.nodes.last_worker();
        let fault = home.run(&["bridge_fault"]).await?;
        if is_bridged && !fault.is_empty() {
            let answer = self.ask_service(home).await;
            ensure!(
                answer.is_ok(),
                "a Service whose pod is on the caller's node does not answer: {}",
                fault.trim()
            );
        }
        self.call_service(home).await
    }

    pub(super) async fn resolve_a_service(&self) -> Result<String> {
        let service = &self.nodes.control_plane().name;
        let address = self.field("services", service, "/spec/clusterIP").await?;
        let name = format!("{service}.{NAMESPACE}.svc.cluster.local");
        let poll = || async {
            let answer = self.as_client(["resolve", &name]).await;
            let state = judge(&format!("looking up {name}"), &address, answer);
            self.api
                .unless_starting(state, |pod| pod["metadata"]["labels"]["k8s-app"] == "kube-dns")
                .await
        };
        self.waiter.until(poll).await?;
        Ok(format!("{name} is {address}"))
    }

    /// Waits until the client gets an answer through the Service of the server on `node`.
    pub(super) async fn call_service(&self, node: &Node) -> Result<()> {
        let subject = format!("a call to a Service whose pod is on {}", node.name);
        self.await_answer(&subject, &node.name, || self.ask_service(node)).await
    }

    async fn ask_service(&self, node: &Node) -> Result<String> {
        let address = self.field("services", &node.name, "/spec/clusterIP").await?;
        self.as_client(["call", &address]).await
    }

    async fn await_answer<F: Future<Output = Result<String>>>(
        &self,
        subject: &str,
        expected: &str,
        ask: impl Fn() -> F,
    ) -> Result<()> {
        let poll = || async {
            let state = judge(subject, expected, ask().await);
            // The call depends on the probe pods, and on kube-proxy and any network addon, which
            // use the host's network.
            let is_needed =
                |pod: &Value| is_on_host_network(pod) || pod["metadata"]["namespace"] == NAMESPACE;
            self.api.unless_starting(state, is_needed).await
        };
        self.waiter.until(poll).await
    }

    /// Has the client run a function of probe.sh.
    async fn as_client(&self, words: [&str; 2]) -> Result<String> {
        self.nodes.last_worker().run(&[&["in_pod", CLIENT][..], &words].concat()).await
    }

    async fn field(&self, kind: &str, name: &str, pointer: &str) -> Result<String> {
        let object = self.api.get(&format!("{}/{name}", collection(kind))).await?;
        Ok(object.pointer(pointer).map(text).unwrap_or_default().to_owned())
    }
}

/// Compares an answer with the expected one. A wrong or missing answer is not yet final, since a
/// new pod's routes and iptables rules take a while to appear.
fn judge(subject: &str, expected: &str, answer: Result<String>) -> State {
    let fault = match answer {
        Ok(answer) if answer.trim() == expected => return State::Ready,
        Ok(answer) => format!("it gives {:?}, and not {expected:?}", answer.trim()),
        Err(error) => format!("{error:#}"),
    };
    State::failing(format!("{subject} fails"), fault)
}

fn collection(kind: &str) -> String {
    format!("/api/v1/namespaces/{NAMESPACE}/{kind}")
}

fn object(name: &str) -> Value {
    json!({ "metadata": { "name": name, "labels": { "name": name } } })
}

fn pod(name: &str, node: &Node, image: &str) -> Value {
    let (mut volumes, mut mounts) = (Vec::new(), Vec::new());
    for (index, path) in BORROWED.into_iter().enumerate() {
        let name = format!("borrowed-{index}");
        volumes.push(json!({ "name": name, "hostPath": { "path": path } }));
        mounts.push(json!({ "name": name, "mountPath": path, "readOnly": true }));
    }
    let mut pod = object(name);
    pod["spec"] = json!({
        "nodeName": node.name,
        "tolerations": [{ "operator": "Exists" }],
        "serviceAccountName": NAMESPACE,
        "automountServiceAccountToken": false,
        "volumes": volumes,
        "containers": [{
            "name": "probe",
            "image": image,
            "imagePullPolicy": "Never",
            "command": [PROBE_SCRIPT, "serve"],
            // Without a CPU request, a busy node would give the pod almost no time.
            "resources": { "requests": { "cpu": "50m" } },
            "volumeMounts": mounts,
        }],
    });
    pod
}

fn service(name: &str) -> Value {
    let mut service = object(name);
    service["spec"] = json!({ "selector": { "name": name }, "ports": [{ "port": PORT }] });
    service
}
