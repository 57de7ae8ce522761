//! The job that runs before all others. It forms a cluster of each image, and publishes nothing.

use std::collections::BTreeMap;

use anyhow::Result;
use kbake_bake::Verification;
use kbake_common::digest::Digest;

use super::image::ImageJob;
use super::pinning::Pinning;
use super::verdict::CLUSTER_JOB;
use crate::operations::cluster::advise;
use crate::pipeline::build::Build;
use crate::pipeline::receipt::Outputs;
use crate::printer::count;

pub(super) struct ClusterJob {
    /// Each image that is to be verified, with the id of its own job.
    images: Vec<(String, ImageJob)>,
    /// The cluster to form of each version of Kubernetes. [`Self::pin`] fills them in, when it reads the addons.
    clusters: BTreeMap<String, Verification>,
}

impl ClusterJob {
    pub(super) fn new(images: Vec<(String, ImageJob)>) -> Self {
        Self { images, clusters: BTreeMap::new() }
    }

    pub(super) fn image_jobs(&self) -> impl Iterator<Item = &str> {
        self.images.iter().map(|(id, _)| id.as_str())
    }

    pub(super) fn describe(&self) -> String {
        format!(
            "bake {} and verify in a cluster, before any other job",
            count(self.images.len(), "image")
        )
    }

    /// Reads and pins the addons, so that the cluster is formed again if they change.
    pub(super) fn pin(&mut self, pinning: &mut Pinning<'_>) -> Result<()> {
        let mut found = BTreeMap::new();
        for (_, ImageJob { version, .. }) in &self.images {
            if self.clusters.contains_key(version) {
                continue;
            }
            let rendering = pinning.render_context(version);
            let verification = pinning.context.config.cluster_verification(&rendering)?;
            pinning.pin_charts(&rendering)?;
            for addon in verification.cluster.iter().flat_map(|cluster| &cluster.addons) {
                // Only a chart can render differently for another version.
                let digest = Digest::of(&addon.manifests);
                if *found.entry(addon.name.clone()).or_insert(digest) != digest {
                    found.insert(format!("{} for {version}", addon.name), digest);
                }
            }
            self.clusters.insert(version.clone(), verification);
        }
        pinning.pin_files(CLUSTER_JOB, found)
    }

    pub(super) async fn run(&self, build: &Build) -> Result<Outputs> {
        let mut outputs = Outputs::default();
        for (id, image) in &self.images {
            // Form the cluster before the plain boots, since it reports missing container images
            // without booting.
            let cluster = self.clusters.get(&image.version).cloned().unwrap_or_default();
            let verifications = [cluster, build.context.config.boot_verification()?];
            let baked = image.bake(id, &verifications, build).await;
            let how_to_pass = "`images = \"images\"` to [verify]";
            let baked =
                baked.map_err(|it| advise(it, verifications[0].cluster.as_ref(), how_to_pass))?;
            outputs.clustered.push(baked.image.disk.digest);
        }
        Ok(outputs)
    }
}
