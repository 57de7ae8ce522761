//! The cluster's machines: one control plane and its workers, on a private network.

use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::Result;
use derive_more::Deref;
use futures_util::future::select_all;
use kbake_common::caller;
use kbake_common::image::Image;
use kbake_common::size::GIB;
use kbake_common::task::cores;
use serde_json::json;

use crate::data;
use crate::vm::{Agent, Card, Disk, End, Guest, Machine, Qemu, Seed, private_network};

const CONTROL_PLANE: &str = "control-plane";
/// The paths on a node of node.sh and probe.sh, from overlays/data/verify.
const NODE_SCRIPT: &str = "/var/lib/kbake-verify/node";
pub(super) const PROBE_SCRIPT: &str = "/var/lib/kbake-verify/probe";
/// The number of processors that kubeadm's preflight check requires of a control plane.
const PROCESSORS: usize = 2;
/// Each node's memory. kubeadm requires 1.7 GB, and the rest is for addons.
const MEMORY: u64 = 4 * GIB;
/// Free disk space beyond the container images, so that kubelet reports no disk pressure.
const SPARE_ROOM: u64 = 16 * GIB;

pub(super) struct Node {
    pub(super) name: String,
    pub(super) address: Ipv4Addr,
    pub(super) guest: Guest,
    pub(super) agent: Agent,
    _disks: [Disk; 2],
}

impl Node {
    pub(super) fn is_control_plane(&self) -> bool {
        self.name == CONTROL_PLANE
    }

    /// Runs a function of node.sh, and returns its output.
    pub(super) async fn run(&self, words: &[&str]) -> Result<String> {
        self.run_with(words, "").await
    }

    /// Like [`Self::run`], with `input` as the function's standard input.
    pub(super) async fn run_with(&self, words: &[&str], input: &str) -> Result<String> {
        self.agent.run(&[&[NODE_SCRIPT], words].concat(), input).await
    }
}

/// The control plane, followed by at least one worker.
#[derive(Deref)]
pub(super) struct Nodes(Vec<Node>);

impl Nodes {
    /// Starts `count` machines that boot from `disk`, and saves their consoles in `logs`.
    pub(super) async fn start(
        qemu: &Qemu,
        count: u8,
        image: &Image,
        disk: &Path,
        container_images: &Disk,
        logs: &Path,
    ) -> Result<Self> {
        // containerd keeps each layer both compressed and unpacked, and unpacked it is up to four
        // times larger.
        let size = image.disk.size + 5 * container_images.file().metadata()?.len() + SPARE_ROOM;
        let mut nodes = Vec::new();
        for (index, card) in private_network(count)?.into_iter().enumerate() {
            let name = if index == 0 { CONTROL_PLANE.into() } else { format!("worker-{index}") };
            let disks =
                [Disk::copy_on_write(qemu, disk, size).await?, seed(qemu, &name, &card).write()?];
            let log = fs_err::File::create(logs.join(format!("{name}-console.log")))?;
            caller::hand_over(log.path())?;

            let processors = if index == 0 { PROCESSORS } else { worker_processors(qemu, count) };
            let address = card.address();
            let machine = Machine::new(qemu).memory(MEMORY).processors(processors).may_reboot();
            let machine = machine.disks(&disks).read_only_disk(container_images);
            let (machine, agent) = machine.private_network(card).with_agent()?;
            nodes.push(Node { name, address, guest: machine.start(log)?, agent, _disks: disks });
        }
        Ok(Self(nodes))
    }

    pub(super) fn control_plane(&self) -> &Node {
        &self[0]
    }

    pub(super) fn workers(&self) -> &[Node] {
        &self[1..]
    }

    pub(super) fn last_worker(&self) -> &Node {
        &self[self.len() - 1]
    }

    /// Waits until any node powers off or gets stuck, and returns an error that names it.
    pub(super) async fn first_loss(&self) -> anyhow::Error {
        let (end, index, _) =
            select_all(self.iter().map(|node| Box::pin(node.guest.ended()))).await;
        let Node { name, guest, .. } = &self[index];
        match end {
            End::Off => guest.blame(&format!("{name} has powered off")),
            End::Stuck(why) => guest.blame(&format!("{name} is stuck: {why}")),
        }
    }

    pub(super) async fn stop(&mut self) -> Result<()> {
        // Stop the workers first: the control plane's QEMU is their network's hub, and they would
        // report its loss.
        for node in self.0.iter_mut().rev() {
            node.guest.stop().await?;
        }
        Ok(())
    }
}

/// How many processors a worker gets. Under emulation, a second one slows the node down unless the
/// host has a core for every processor of the cluster.
fn worker_processors(qemu: &Qemu, nodes: u8) -> usize {
    let has_room = cores() >= PROCESSORS * usize::from(nodes);
    if has_room || !qemu.is_emulating() { PROCESSORS } else { 1 }
}

fn seed(qemu: &Qemu, hostname: &str, card: &Card) -> Seed {
    let scripts = [
        Seed::script(NODE_SCRIPT, data::text("verify/node.sh")),
        Seed::script(PROBE_SCRIPT, data::text("verify/probe.sh")),
    ];
    let files = [Agent::files(), scripts].concat();
    // Skip the RSA host key, which takes an emulated node ten seconds to generate. Nobody logs in.
    let mut user_data = json!({ "write_files": files, "ssh_genkeytypes": ["ed25519"] });
    if qemu.is_emulating() {
        user_data["bootcmd"] = json!([["sh", "-c", data::text("verify/emulated.sh")]]);
    }
    // Stop kubelet, which would restart every ten seconds until kubeadm configures and starts it.
    user_data["runcmd"] = json!([["systemctl", "stop", "kubelet"]]);
    Seed::new(hostname, user_data).with_network(card.configuration())
}
