//! One node image: bakes it, verifies it, uploads it, and publishes its AMIs.

use anyhow::{Context, Result};
use kbake_bake::{Baked, Check, Lock, Request, Trial};
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::image::Firmware;
use kbake_common::progress::Progress;
use kbake_common::{atomic, caller, fail};
use serde::Serialize;

use super::Pinning;
use crate::commands::image;
use crate::commands::release::file::{ImageKeys, TopKeys};
use crate::commands::release::lock::Update;
use crate::commands::release::plan::Plan;
use crate::commands::release::receipt::{NodeImage, Outputs};
use crate::commands::release::workplace::Workplace;
use crate::commands::release::{amis, stored};
use crate::commands::verify::junit;

pub(in crate::commands::release) struct ImageJob {
    pub(in crate::commands::release) name: String,
    pub(in crate::commands::release) version: String,
    verify: bool,
    request: Request,
}

/// The record of a verdict that was good, which spares a rerun the boots.
#[derive(Serialize)]
struct Passed {
    digest: Digest,
    firmware: Firmware,
    kbake: &'static str,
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
            if let Some(trial) = self.trial(place)? {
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

    pub(super) async fn run(&self, id: &str, plan: &Plan) -> Result<Outputs> {
        let (place, mut request) = (&plan.place, self.request.clone());
        request.lock = Some(plan.lock.pins.images.get(id).context("the lock lacks it")?.clone());
        let turn = place.turn().await?;
        place.printer.info(&format!("{id}: baking"));
        let bake = image::plan(&request, &place.file.top.access, &place.printer).await?;
        let trial = self.trial(place)?;
        if let Some(trial) = &trial {
            trial.check_machine(&bake).hint("or publish without booting: verify = false")?;
        }
        let baked = bake.run().await?;
        if let Some(trial) = &trial {
            verify(id, trial, &baked, place).await?;
        }
        drop(turn);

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
        Ok(Outputs { files, image: Some(image), amis: amis?, containers: Vec::new() })
    }
}

async fn verify(id: &str, trial: &Trial, baked: &Baked, place: &Workplace) -> Result<()> {
    let folder = place.file.top.output.join("verdicts");
    let (digest, kbake) = (baked.image.disk.digest, env!("CARGO_PKG_VERSION"));
    let passed = stored::render(&Passed { digest, firmware: trial.firmware, kbake })?;
    let record = folder.join(format!("{}.json", digest.hex()));
    if fs_err::read_to_string(&record).is_ok_and(|text| text == passed) {
        place.printer.info(&format!("{id}: this disk has passed verify before"));
        return Ok(());
    }

    place.printer.info(&format!("{id}: verifying"));
    caller::create_folder(&folder)?;
    let verdict = trial.run(&baked.output, &place.printer).await?;
    atomic::write(&folder.join(format!("{id}.xml")), junit::render(id, &verdict.checks))?;
    if !verdict.passed {
        let line =
            |Check { stage, name, detail, .. }: &Check| format!("\n{stage}: {name}: {detail}");
        let failures = String::from_iter(verdict.checks.iter().filter(|it| !it.passed).map(line));
        let console =
            verdict.console_log.map(|log| format!("; the console is in {}", log.display()));
        fail!("the image failed verify, and was not published:{failures}";
            "`kbake verify {}` tries it again{}", baked.output.display(), console.unwrap_or_default());
    }
    atomic::write(&record, passed)
}
