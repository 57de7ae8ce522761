//! The checks of a cluster, in the order in which they run. They stop at the first failure.

use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::future::try_join_all;
use itertools::Itertools;
use kbake_common::console::plain;
use kbake_common::progress::Progress;

use super::addons::{self, Objects};
use super::api::Api;
use super::kubeadm::Kubeadm;
use super::nodes::Nodes;
use super::prepared::Prepared;
use super::probes::Probes;
use super::wait::Waiter;
use super::{health, pod_network};
use crate::verify::check::Check;

const STAGE: &str = "cluster";

/// Runs the checks, allowing `limit` for each. Returns the results up to the first failure.
pub(super) async fn run(
    prepared: &Prepared<'_>,
    nodes: &Nodes,
    limit: Duration,
    progress: &dyn Progress,
) -> Vec<Check> {
    let waiter = &Waiter::default();
    let mut list = Checklist { nodes, waiter, limit, progress, checks: Vec::new() };
    // Ignore the error: the failed check has been recorded in `list`.
    let _ = all(prepared, &mut list).await;
    list.checks
}

async fn all(prepared: &Prepared<'_>, list: &mut Checklist<'_>) -> Result<(), Failed> {
    let Prepared { image, images, .. } = prepared;
    let Checklist { nodes, waiter, limit, .. } = *list;
    let (control_plane, last_worker) = (nodes.control_plane(), nodes.last_worker());
    let (api, kubeadm) = (Api(control_plane), Kubeadm::new(&image.kubernetes.version, limit));
    let probes = Probes { api, nodes, waiter };

    let starts = try_join_all(nodes.iter().map(|node| async {
        node.agent.await_boot(1).await?;
        images.import_into(node).await
    }));
    list.check("every node comes up and imports its images", async { starts.await.map(drop) })
        .await?;

    list.describe("kubeadm init succeeds", kubeadm.init(control_plane)).await?;
    let healthy = async {
        api.log_in().await?;
        health::await_control_plane(api, waiter).await
    };
    // Wait for this before any worker joins: one request of `kubeadm join` has a fixed timeout of
    // 10 s.
    list.check("the control plane is healthy", healthy).await?;
    for worker in nodes.workers() {
        let name = format!("kubeadm join succeeds on {}", worker.name);
        list.describe(&name, kubeadm.join(worker, control_plane)).await?;
    }

    let mut addons = Vec::new();
    let applying = apply(prepared, &probes, &mut addons);
    list.describe("the pod network and the addons are applied", applying).await?;
    let is_bridged = network_provider(&addons).is_none();
    list.check("every node is Ready", health::await_ready(api, nodes, waiter)).await?;
    list.check("a pod runs on each node", probes.run_on_each_node()).await?;
    list.check("kubectl logs works", probes.show_their_logs()).await?;
    list.check("kubectl exec works", probes.run_commands()).await?;
    list.check("a pod reaches a pod on another node", probes.reach_other_nodes()).await?;
    list.check("a pod reaches a Service", probes.reach_services(is_bridged)).await?;
    for addon in &addons {
        let name = format!("every workload of {} is available", addon.name);
        list.describe(&name, addon.await_workloads(api, waiter)).await?;
    }
    // Check DNS after the addons, since one of them may replace kubeadm's DNS.
    list.describe("DNS resolves a Service", probes.resolve_a_service()).await?;

    let reboot = async {
        health::reboot(api, last_worker, waiter).await?;
        if is_bridged {
            pod_network::bridge(last_worker, nodes).await?;
        }
        health::await_ready(api, nodes, waiter).await?;
        probes.run_on_each_node().await?;
        probes.call_service(control_plane).await
    };
    list.check("a rebooted worker is Ready again", reboot).await
}

/// Creates the probes, the pod network and the addons, whose objects it adds to `applied`. Returns
/// a line that names the network's provider.
async fn apply<'a>(
    prepared: &Prepared<'a>,
    probes: &Probes<'_>,
    applied: &mut Vec<Objects<'a>>,
) -> Result<String> {
    let &Probes { api, nodes, waiter } = probes;
    // Create the probes first: an addon's admission policy might refuse their hostPath volumes.
    probes.create(&prepared.pause_image).await?;
    for addon in &prepared.cluster.addons {
        applied.push(Objects::read(api, addon).await?);
    }

    let provider = network_provider(applied);
    if provider.is_none() {
        try_join_all(nodes.iter().map(|node| pod_network::bridge(node, nodes))).await?;
    }
    addons::apply(api, applied, waiter).await?;
    Ok(format!("the pod network comes from {}", provider.unwrap_or("the bridge plugin")))
}

/// The name of the addon that provides the pod network. Without one, kbake uses the bridge plugin.
fn network_provider<'a>(addons: &[Objects<'a>]) -> Option<&'a str> {
    let provider = addons.iter().find(|addon| addon.all.iter().any(pod_network::is_provided_by));
    provider.map(|addon| addon.name)
}

struct Checklist<'a> {
    nodes: &'a Nodes,
    waiter: &'a Waiter,
    limit: Duration,
    progress: &'a dyn Progress,
    checks: Vec<Check>,
}

struct Failed;

impl Checklist<'_> {
    /// Runs `work` and records the result as the check `name`. It also fails on a timeout or if a
    /// node dies.
    async fn check(
        &mut self,
        name: &str,
        work: impl Future<Output = Result<()>>,
    ) -> Result<(), Failed> {
        self.describe(name, async { work.await.map(|()| String::new()) }).await
    }

    /// Like [`Self::check`], for work that returns a line of detail for the report.
    async fn describe(
        &mut self,
        name: &str,
        work: impl Future<Output = Result<String>>,
    ) -> Result<(), Failed> {
        let _task = self.progress.task(&format!("Checking that {name}"), None);
        self.waiter.take_reason();
        let work = async {
            let outcome = work.await;
            if outcome.is_err() {
                // Wait a moment: if a node has died, its console will show that, which is the
                // better error.
                tokio::time::sleep(Duration::from_secs(2)).await;
            }
            outcome
        };
        let outcome = tokio::select! {
            loss = self.nodes.first_loss() => Err(loss),
            outcome = work => outcome,
            () = tokio::time::sleep(self.limit) => {
                let reason = self.waiter.take_reason().map(|it| format!(": {it}")).unwrap_or_default();
                Err(anyhow!("the check timed out after {} s{reason}", self.limit.as_secs()))
            }
        };
        let mut check = Check::new(STAGE, name, outcome);
        // Strip control characters, since the detail can quote the output of containers.
        check.detail = check.detail.lines().map(plain).join("\n");
        let passed = check.passed;
        self.checks.push(check);
        if passed { Ok(()) } else { Err(Failed) }
    }
}
