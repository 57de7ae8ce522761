//! The job that comes before all others: makes a cluster of each image, and publishes nothing.

use std::collections::BTreeMap;

use anyhow::Result;
use kbake_bake::Trial;
use kbake_common::digest::Digest;

use super::{ImageJob, Pinning};
use crate::commands::release::lock::follow;
use crate::commands::release::plan::Plan;
use crate::commands::release::receipt::Outputs;
use crate::commands::verify::cluster::advise;
use crate::printer::count;

pub(super) const ID: &str = "cluster";

pub(in crate::commands::release) struct ClusterJob {
    /// Each image that is to be verified, with the id of its own job.
    images: Vec<(String, ImageJob)>,
    /// Pinning reads its addons.
    trial: Trial,
}

impl ClusterJob {
    pub(super) fn new(images: Vec<(String, ImageJob)>) -> Self {
        Self { images, trial: Trial::default() }
    }

    pub(super) fn describe(&self) -> String {
        format!(
            "bake {} and verify in a cluster, before any other job",
            count(self.images.len(), "image")
        )
    }

    /// Pins the addons, so that a receipt never vouches for other ones than were tried.
    pub(super) fn pin(&mut self, pinning: &mut Pinning<'_>) -> Result<()> {
        self.trial = pinning.place.file.whole_trial(&pinning.place.printer)?;
        let addons = self.trial.cluster.iter().flat_map(|cluster| &cluster.addons);
        let found =
            BTreeMap::from_iter(addons.map(|it| (it.name.clone(), Digest::of(&it.manifests))));
        if pinning.update.is_none() {
            follow(pinning.old.files.get(ID).unwrap_or(&BTreeMap::new()), &found)?;
        }
        pinning.new.files.insert(ID.to_owned(), found);
        Ok(())
    }

    pub(super) async fn run(&self, plan: &Plan) -> Result<Outputs> {
        // The cluster first, as it says before any boot which container images are missing.
        let trials = [self.trial.clone(), plan.place.file.trial()?];
        let mut outputs = Outputs::default();
        for (id, image) in &self.images {
            let baked = image.bake(id, &trials, plan).await;
            let how_to_pass = "`images = \"images\"` to [verify]";
            let baked = baked.map_err(|it| advise(it, self.trial.cluster.as_ref(), how_to_pass))?;
            outputs.clustered.push(baked.image.disk.digest);
        }
        Ok(outputs)
    }
}
