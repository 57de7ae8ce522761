//! Verifies an image in a cluster: boots several nodes from it, and joins them with its own
//! kubeadm.
//!
//! Before anything boots, [`needs`] lists the container images that the cluster will pull, and
//! [`images`] finds them. [`checks`] then forms and tests the cluster, and after a failure [`logs`]
//! saves its logs.

mod addons;
mod api;
mod archives;
mod checks;
mod health;
mod images;
mod kubeadm;
mod logs;
mod needs;
mod nodes;
mod pod_network;
mod prepared;
mod probes;
mod request;
mod sources;
mod status;
mod wait;

use std::time::Duration;

use anyhow::Result;
use kbake_common::progress::Progress;

pub use self::images::MissingImages;
use self::nodes::Nodes;
pub(super) use self::prepared::Prepared;
pub use self::request::{Addon, Cluster};
use super::check::{Attempt, all_passed};
use crate::vm::Qemu;

impl Prepared<'_> {
    /// Forms the cluster and runs the checks, allowing `limit` for each. It stops at the first
    /// failure.
    pub(super) async fn attempt(
        &self,
        qemu: Qemu,
        limit: Duration,
        progress: &dyn Progress,
    ) -> Result<Attempt> {
        let Self { cluster, image, disk, images, logs, .. } = self;
        let mut nodes = Nodes::start(&qemu, cluster.nodes, image, disk, &images.disk, logs).await?;
        let checks = checks::run(self, &nodes, limit, progress).await;
        if !all_passed(&checks) {
            let _task = progress.task("Saving the cluster's logs", None);
            logs::save(&nodes, logs).await?;
        }
        nodes.stop().await?;
        let met_race = nodes.iter().any(|node| node.guest.met_race());
        Ok(Attempt { checks, boot_time: None, met_race })
    }
}
