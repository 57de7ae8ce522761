//! One node image: bakes it, verifies it, uploads it, and publishes its AMIs.

use anyhow::{Context, Result};
use kbake_bake::{Baked, Cluster, Lock, Request, Trial};
use kbake_common::error::Advise;
use kbake_common::fail;
use kbake_common::progress::Progress;

use super::{Pinning, verdict};
use crate::commands::image;
use crate::commands::release::amis;
use crate::commands::release::file::{ImageKeys, TopKeys};
use crate::commands::release::lock::Update;
use crate::commands::release::plan::Plan;
use crate::commands::release::receipt::{NodeImage, Outputs};
use crate::commands::release::workplace::Workplace;

#[derive(Clone)]
pub(in crate::commands::release) struct ImageJob {
    pub(in crate::commands::release) name: String,
    pub(in crate::commands::release) version: String,
    pub(super) verify: bool,
    request: Request,
}

impl ImageJob {
    pub(super) fn new(
        name: String,
        keys: ImageKeys,
        (version, release): (String, String),
        top: &TopKeys,
    ) -> Self {
        let (verify, mut request) = (keys.verify, keys.request());
        request.kubernetes = Some(release);
        request.mirrors = top.mirror.clone();
        request.output = Some(top.output.join("images").join(format!("{name}-{version}")));
        Self { name, version, verify, request }
    }

    pub(super) fn describe(&self, plan: &Plan) -> String {
        let verify = if self.verify { ", verify" } else { "" };
        let amis = if plan.place.file.has("ami") { ", publish the AMIs" } else { "" };
        format!("bake{verify}, upload{amis}")
    }

    fn trial(&self, place: &Workplace) -> Result<Option<Trial>> {
        self.verify.then(|| place.file.trial()).transpose()
    }

    pub(super) async fn pin(&self, id: &str, pinning: &mut Pinning<'_>) -> Result<()> {
        let (place, update) = (pinning.place, pinning.update);
        amis::check_access(place, self).await?;
        let lock_with = async |old: Option<&Lock>| {
            let mut request = self.request.clone();
            request.dry_run = true;
            request.update_packages = old.is_some() && update == Some(Update::Packages);
            request.lock = old.cloned();
            let bake = image::plan(&request, &place.file.top.access, &place.printer).await?;
            if let Some(mut trial) = self.trial(place)? {
                // Whether an image suits a cluster does not depend on the addons, which may be elsewhere.
                trial.cluster = place.file.wants_cluster()?.then(Cluster::default);
                trial.check_image(&bake)?;
                // The job may be meant for another machine, or be done already.
                if let Err(error) = trial.check_machine(&bake) {
                    place.printer.warn(&format!("this machine cannot verify {id}: {error}"));
                }
            }
            bake.lock().await
        };
        let lock = pinning.refit(id, pinning.old.images.get(id), lock_with).await?;
        pinning.new.images.insert(id.to_owned(), lock);
        Ok(())
    }

    /// Bakes the image from its lock, and puts it through each of `trials`.
    pub(super) async fn bake(&self, id: &str, trials: &[Trial], plan: &Plan) -> Result<Baked> {
        let (place, mut request) = (&plan.place, self.request.clone());
        request.lock = Some(plan.lock.pins.images.get(id).context("the lock lacks it")?.clone());
        let _turn = place.turn().await?;
        place.printer.info(&format!("{id}: baking"));
        let bake = image::plan(&request, &place.file.top.access, &place.printer).await?;
        for trial in trials {
            trial.check_machine(&bake).hint("or publish without booting: verify = false")?;
        }
        let baked = bake.run().await?;
        for trial in trials {
            verdict::verify(id, trial, &baked, plan).await?;
        }
        Ok(baked)
    }

    pub(super) async fn run(&self, id: &str, plan: &Plan) -> Result<Outputs> {
        let place = &plan.place;
        let baked = self.bake(id, self.trial(place)?.as_slice(), plan).await?;
        if self.verify {
            verdict::check_clustered(&baked, plan).await?;
        }

        place.printer.info(&format!("{id}: publishing"));
        let folder = format!("{}/{}/images/{}", self.version, plan.lock.build, self.name);
        let paths = Vec::from_iter(baked.files.iter().map(|name| baked.output.join(name)));
        // Neither cuts the other short, so that a rerun has less to do.
        let (files, amis) = tokio::join!(
            place.send(&paths, &folder, place.force),
            amis::publish(plan, self, &baked.output)
        );
        let (files, Baked { image, output, .. }) = (files?, baked);
        let disk = format!("{folder}/{}", image.disk.file);
        if !files.iter().any(|file| file.key == disk && file.digest == image.disk.digest) {
            fail!("the disk has changed since it was baked"; "remove {}, and run again with --force", output.display());
        }
        let image = NodeImage {
            name: self.name.clone(),
            distro: image.distro,
            architecture: image.architecture,
            kubernetes: image.kubernetes.version,
            kernel: image.kernel,
            runtime: format!("{} {}", image.runtime.name, image.runtime.version),
            disk,
            digest: image.disk.digest,
            verified: self.verify,
        };
        Ok(Outputs { files, image: Some(image), amis: amis?, ..Outputs::default() })
    }
}
