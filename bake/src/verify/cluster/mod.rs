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
mod probes;
mod request;
mod sources;
mod status;
mod wait;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use kbake_common::image::Image;
use kbake_common::progress::{Progress, Silent};
use kbake_common::transfers::Transfers;

use self::images::ImageDisk;
pub use self::images::MissingImages;
use self::nodes::Nodes;
pub use self::request::{Addon, Cluster};
use super::check::{Attempt, all_passed};
use crate::context::Context;
use crate::vm::Qemu;

/// A cluster whose container images have all been found.
pub(super) struct Prepared<'a> {
    cluster: &'a Cluster,
    image: &'a Image,
    disk: &'a Path,
    images: ImageDisk,
    pause_image: String,
    /// The folder for the nodes' consoles, and for the logs that are saved after a failure.
    pub(super) logs: PathBuf,
}

impl<'a> Prepared<'a> {
    pub(super) async fn new(
        cluster: &'a Cluster,
        image: &'a Image,
        disk: &'a Path,
        progress: &dyn Progress,
    ) -> Result<Self> {
        cluster.check_machine()?;
        let _task = progress.task("Gathering the container images", None);
        let context = &Context::open(&Transfers::with_defaults(Arc::new(Silent)))?;
        let (needs, pause_image) = needs::list(context, image, disk, &cluster.addons).await?;
        let images = ImageDisk::gather(context, cluster, image, &needs, progress).await?;
        let logs = context.cache().cluster_logs(image.disk.digest)?;
        Ok(Self { cluster, image, disk, images, pause_image: pause_image.to_string(), logs })
    }

    /// Forms the cluster and runs the checks, allowing `limit` for each. It stops at the first
    /// failure.
    pub(super) async fn attempt(
        &self,
        qemu: Qemu,
        limit: Duration,
        progress: &dyn Progress,
    ) -> Result<Attempt> {
        let Self { cluster, image, disk, images, pause_image, logs } = self;
        let mut nodes = Nodes::start(&qemu, cluster.nodes, image, disk, &images.disk, logs).await?;
        let subject = checks::TestCluster {
            nodes: &nodes,
            image,
            images,
            addons: &cluster.addons,
            pause_image,
        };
        let checks = checks::run(&subject, limit, progress).await;
        if !all_passed(&checks) {
            let _task = progress.task("Saving the cluster's logs", None);
            logs::save(&nodes, logs).await?;
        }
        nodes.stop().await?;
        Ok(Attempt {
            checks,
            boot_time: None,
            met_race: nodes.iter().any(|node| node.guest.met_race()),
        })
    }
}
