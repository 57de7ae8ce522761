//! Runs the image's own `kubeadm init` and `kubeadm join`, with no preflight error ignored.
//!
//! It uses kubeadm's defaults, except for the pod subnet and for settings that fail under
//! emulation.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::needs::CONTROL_PLANE;
use super::nodes::Node;
use super::pod_network::POD_SUBNET;
use crate::kubernetes::version_rules;

const POLL_INTERVAL: Duration = Duration::from_secs(30);
/// Longer leases for leader election. With the defaults of 15 s and 10 s, a controller exits when
/// the API server is slow. Without election, it keeps exiting until the API server has started.
/// Much longer leases would delay a restart, which waits for the old lease to expire.
const LEADER_ELECTION: [(&str, &str); 3] = [
    ("leader-elect-lease-duration", "40s"),
    ("leader-elect-renew-deadline", "30s"),
    ("leader-elect-retry-period", "4s"),
];
/// A longer grace period, since an emulated kubelet can miss its heartbeats for more than the
/// default 50 s.
const CONTROLLER_MANAGER: [(&str, &str); 1] = [("node-monitor-grace-period", "4m")];
/// Turns off API Priority and Fairness. Setting it up delays the start, and there is only one
/// client.
const API_SERVER: [(&str, &str); 1] = [("enable-priority-and-fairness", "false")];
/// Relaxes etcd's timers and turns off fsync. It is the only member, and its disk is thrown away.
const ETCD: [(&str, &str); 3] =
    [("election-timeout", "5000"), ("heartbeat-interval", "1000"), ("unsafe-no-fsync", "true")];

/// A patch for each static pod. It removes the probes, which would kill a slow pod and slow it
/// further. It also limits Go's threads and garbage collection, which waste emulated processor
/// time.
const PATCH: &str = r#"{"spec": {"containers": [{
    "name": "PROGRAM",
    "livenessProbe": null,
    "readinessProbe": null,
    "env": [{"name": "GOMAXPROCS", "value": "1"}, {"name": "GOGC", "value": "400"}]
}]}}"#;
/// The folder to which node.sh writes the patches for kubeadm.
const PATCHES: &str = "/var/lib/kbake-verify/patches";

pub(super) struct Kubeadm<'a> {
    version: &'a str,
    has_v1beta4: bool,
    time_limit: String,
}

impl<'a> Kubeadm<'a> {
    pub(super) fn new(version: &'a str, time_limit: Duration) -> Self {
        let has_v1beta4 =
            version.parse().is_ok_and(|it| version_rules::of(&it).kubeadm_reads_v1beta4);
        Self { version, has_v1beta4, time_limit: format!("{}s", time_limit.as_secs().max(1)) }
    }

    /// Runs `kubeadm init` on `node`, and returns kubeadm's warnings.
    pub(super) async fn init(&self, node: &Node) -> Result<String> {
        run(node, &[&["init", PATCH], &CONTROL_PLANE[..]].concat(), &self.init_configuration())
            .await
    }

    /// Joins `worker` with what `kubeadm init` printed, as a user would.
    pub(super) async fn join(&self, worker: &Node, control_plane: &Node) -> Result<String> {
        let configuration = self.join_configuration(&control_plane.run(&["kubeadm_log"]).await?);
        run(worker, &["join"], &configuration.context("kubeadm init printed no join command")?)
            .await
    }

    fn init_configuration(&self) -> String {
        let controllers = [&LEADER_ELECTION[..], &CONTROLLER_MANAGER].concat();
        let mut cluster = json!({
            "apiVersion": self.api_version(),
            "kind": "ClusterConfiguration",
            "kubernetesVersion": self.version,
            "networking": { "podSubnet": POD_SUBNET },
            "etcd": { "local": self.extra_arguments(&ETCD) },
            "apiServer": self.extra_arguments(&API_SERVER),
            "controllerManager": self.extra_arguments(&controllers),
            "scheduler": self.extra_arguments(&LEADER_ELECTION),
        });
        if self.has_v1beta4 {
            // Generating RSA keys takes an emulated node a minute.
            cluster["encryptionAlgorithm"] = json!("ECDSA-P256");
        } else {
            cluster["apiServer"]["timeoutForControlPlane"] = json!(self.time_limit);
        }
        let mut init = self.node_configuration("InitConfiguration");
        init["patches"] = json!({ "directory": PATCHES });
        // Turn off CPU limits: one that suits a real processor would starve a container under
        // emulation.
        let kubelet = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "cpuCFSQuota": false,
            "runtimeRequestTimeout": self.time_limit,
        });
        format!("---\n{init}\n---\n{cluster}\n---\n{kubelet}\n")
    }

    fn extra_arguments(&self, flags: &[(&str, &str)]) -> Value {
        let arguments: Value = if self.has_v1beta4 {
            flags.iter().map(|(name, value)| json!({ "name": name, "value": value })).collect()
        } else {
            flags.iter().copied().collect()
        };
        json!({ "extraArgs": arguments })
    }

    fn join_configuration(&self, init_output: &str) -> Option<String> {
        let (_, command) = init_output.rsplit_once("kubeadm join ")?;
        let after = |flag| command.split_whitespace().skip_while(|&word| word != flag).nth(1);
        let mut join = self.node_configuration("JoinConfiguration");
        join["discovery"] = json!({ "bootstrapToken": {
            "apiServerEndpoint": command.split_whitespace().next()?,
            "token": after("--token")?,
            "caCertHashes": [after("--discovery-token-ca-cert-hash")?],
        } });
        Some(format!("---\n{join}\n"))
    }

    fn node_configuration(&self, kind: &str) -> Value {
        let mut configuration = json!({ "apiVersion": self.api_version(), "kind": kind });
        if self.has_v1beta4 {
            let waits = [
                "controlPlaneComponentHealthCheck",
                "discovery",
                "kubeletHealthCheck",
                "kubernetesAPICall",
                "tlsBootstrap",
            ];
            configuration["timeouts"] =
                Value::from_iter(waits.map(|wait| (wait, &*self.time_limit)));
        }
        configuration
    }

    fn api_version(&self) -> &'static str {
        if self.has_v1beta4 { "kubeadm.k8s.io/v1beta4" } else { "kubeadm.k8s.io/v1beta3" }
    }
}

/// Runs kubeadm and returns its warnings. kubeadm waits for its full timeout whatever has gone
/// wrong, so this also polls the node, and fails as soon as it is stuck.
async fn run(node: &Node, arguments: &[&str], configuration: &str) -> Result<String> {
    let watch = async {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            if let Err(error) = check_not_stuck(node).await {
                return error;
            }
        }
    };
    let command = [&["run_kubeadm"], arguments].concat();
    let output = tokio::select! {
        output = node.run_with(&command, configuration) => output?,
        error = watch => return Err(error),
    };
    // Check once more, since with KVM kubeadm can finish before the first poll.
    check_not_stuck(node).await?;
    let warnings = output.lines().map(str::trim).filter(|line| line.starts_with("[WARNING"));
    Ok(Vec::from_iter(warnings).join("\n"))
}

async fn check_not_stuck(node: &Node) -> Result<()> {
    let why = node.run(&["why_stuck"]).await?;
    ensure!(why.is_empty(), "{}", why.trim());
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::process::Command;

    use super::*;

    const INIT_OUTPUT: &str = "Then you can join any number of worker nodes by running the following on each as root:

kubeadm join 192.0.2.10:6443 --token abcdef.0123456789abcdef \\
\t--discovery-token-ca-cert-hash sha256:0000000000000000000000000000000000000000000000000000000000000000 
";

    /// The real kubeadm 1.32's error for `configuration`, or `None` if it is valid. It reads both
    /// API versions.
    fn complaint(configuration: &str) -> Option<String> {
        let tools = std::env::var_os("KBAKE_TEST_TOOLS").expect("run the tests through make");
        let file = tempfile::NamedTempFile::new().unwrap();
        fs_err::write(file.path(), configuration).unwrap();
        let mut kubeadm = Command::new(Path::new(&tools).join("kubernetes/bin/kubeadm"));
        let output =
            kubeadm.args(["config", "validate", "--config"]).arg(file.path()).output().unwrap();
        (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into())
    }

    #[test]
    fn the_real_kubeadm_takes_both_versions_of_the_configuration() {
        for (version, api) in [("v1.30.9", "v1beta3"), ("v1.31.0", "v1beta4")] {
            // Name 1.32 in both cases, since this kubeadm refuses to deploy a much older release.
            let kubeadm =
                Kubeadm { version: "v1.32.3", ..Kubeadm::new(version, Duration::from_mins(15)) };
            let (init, join) =
                (kubeadm.init_configuration(), kubeadm.join_configuration(INIT_OUTPUT).unwrap());
            assert!(init.contains(api) && join.contains(r#""192.0.2.10:6443""#), "{init}{join}");
            assert_eq!([complaint(&init), complaint(&join)], [None, None]);
            assert!(complaint(&init.replace("podSubnet", "podNet")).is_some());
        }
    }
}
