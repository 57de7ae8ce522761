//! Everything that a cluster is formed from, gathered before any node boots.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use kbake_common::image::Image;
use kbake_common::progress::{Progress, Silent};
use kbake_common::transfers::Transfers;

use super::images::ImageDisk;
use super::needs;
use super::request::Cluster;
use crate::context::Context;

/// A cluster whose container images have all been found.
pub(in crate::verify) struct Prepared<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) image: &'a Image,
    pub(super) disk: &'a Path,
    pub(super) images: ImageDisk,
    pub(super) pause_image: String,
    /// The folder for the nodes' consoles, and for the logs that are saved after a failure.
    pub(in crate::verify) logs: PathBuf,
}

impl<'a> Prepared<'a> {
    pub(in crate::verify) async fn new(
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
}
