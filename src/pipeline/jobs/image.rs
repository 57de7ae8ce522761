//! One node image: bakes it, verifies it, uploads it, and publishes it in each cloud.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result};
use futures_util::future::join_all;
use kbake_bake::{Baked, Cluster, Lock, Plan, Request, Verification};
use kbake_common::error::Advise;
use kbake_common::fail;
use kbake_common::progress::Progress;
use kbake_manifests::{Mapping, Values};
use serde_json::Value;

use super::charts::render_context;
use super::pinning::Pinning;
use super::verdict;
use crate::operations::addons::RenderContext;
use crate::operations::image;
use crate::operations::preload::{self, Naming};
use crate::options::addons::TemplateOptions;
use crate::options::image::OverlayValues;
use crate::options::release::Update;
use crate::pipeline::build::Build;
use crate::pipeline::config::{Config, ImageKeys, TopKeys};
use crate::pipeline::context::Context;
use crate::pipeline::receipt::{NodeImage, Outputs};
use crate::pipeline::target::ImageId;

#[derive(Clone)]
pub(super) struct ImageJob {
    pub(super) name: String,
    pub(super) version: String,
    pub(super) verify: bool,
    request: Request,
    values: OverlayValues,
}

impl ImageJob {
    pub(super) fn new(
        name: String,
        keys: ImageKeys,
        (version, release): (String, String),
        top: &TopKeys,
    ) -> Self {
        let (verify, values, mut request) = (keys.verify, keys.values.clone(), keys.request());
        request.kubernetes = Some(release);
        request.mirrors = top.mirror.clone();
        request.output = Some(top.output.join("images").join(format!("{name}-{version}")));
        Self { name, version, verify, request, values }
    }

    /// The request, with each preloaded manifest or list replaced by the images that it names.
    fn request(&self, config: &Config, rendering: &RenderContext) -> Result<Request> {
        // The release's addon settings decide the names of the images in a preloaded manifest.
        let addons = config.addons(&self.version)?;
        let (mut namings, no_templates) = (Vec::new(), TemplateOptions::default());
        for keys in addons.iter().map(|table| &table.keys) {
            let (templates, mapping) = (&keys.edits.templates, keys.edits.registry.mapping()?);
            namings.push(Naming { templates, mapping, own_paths: Some(&keys.path) });
        }
        if namings.is_empty() {
            namings.push(Naming {
                templates: &no_templates,
                mapping: Mapping::default(),
                own_paths: None,
            });
        }
        let mut request = self.request.clone();
        let values = TemplateOptions::from(self.values.clone()).values_over(Values::default())?;
        request.values = image::own_values(&values)?;
        preload::expand(&mut request, &namings, rendering)?;
        Ok(request)
    }

    pub(super) fn describe(&self, build: &Build) -> String {
        let verify = if self.verify { ", verify" } else { "" };
        let clouds =
            build.context.targets.iter().map(|(kind, _)| format!(", publish the {}s", kind.noun));
        format!("bake{verify}, upload{}", String::from_iter(clouds))
    }

    fn verification(&self, context: &Context) -> Result<Option<Verification>> {
        self.verify.then(|| context.config.boot_verification()).transpose()
    }

    pub(super) async fn pin(&self, id: &str, pinning: &mut Pinning<'_>) -> Result<()> {
        let (context, update) = (pinning.context, pinning.update);
        for (_, target) in &context.targets {
            target.check_access(&ImageId::of_any_build(&self.name, &self.version)).await?;
        }
        let rendering = pinning.render_context(&self.version);
        let request = self.request(&context.config, &rendering)?;
        pinning.pin_charts(&rendering)?;
        let lock_with = async |old: Option<&Lock>| {
            let mut request = request.clone();
            request.dry_run = true;
            request.update_packages = old.is_some() && update == Some(Update::Packages);
            request.lock = old.cloned();
            let bake = plan(&request, context).await?;
            if let Some(mut verification) = self.verification(context)? {
                // Check against a cluster with no addons. They do not affect this check, and their
                // files may be on another machine.
                verification.cluster = context.config.wants_cluster()?.then(Cluster::default);
                verification.check_image(&bake)?;
                // Only warn, since the job may run on another machine or be finished already.
                if let Err(error) = verification.check_machine(&bake) {
                    context.printer.warn(&format!("this machine cannot verify {id}: {error}"));
                }
            }
            bake.lock().await
        };
        let lock = pinning.refit(id, pinning.old.images.get(id), lock_with).await?;
        pinning.new.images.insert(id.to_owned(), lock);
        Ok(())
    }

    /// Bakes the image from its lock, and fails unless it passes each of `verifications`.
    pub(super) async fn bake(
        &self,
        id: &str,
        verifications: &[Verification],
        build: &Build,
    ) -> Result<Baked> {
        let context = &build.context;
        let charts = build.lock.pins.charts.clone();
        let mut request =
            self.request(&context.config, &render_context(context, &self.version, charts))?;
        let lock = build.lock.pins.images.get(id).context("release.lock lacks this image")?;
        request.lock = Some(lock.clone());
        let _turn = context.turn().await?;
        context.printer.info(&format!("{id}: baking"));
        let bake = plan(&request, context).await?;
        for verification in verifications {
            verification.check_machine(&bake).hint("or publish without booting: verify = false")?;
        }
        let baked = bake.run().await?;
        for verification in verifications {
            verdict::verify(id, verification, &baked, build).await?;
        }
        Ok(baked)
    }

    /// What each cloud has of the image, under the key of its kind.
    async fn publish(&self, baked: &Baked, build: &Build) -> Result<BTreeMap<String, Value>> {
        let (context, image) = (&build.context, &build.image(&self.name, &self.version));
        let clouds = context.targets.iter().map(|(kind, target)| async move {
            Ok((kind.key.to_owned(), target.publish(image, &baked.output, context.rollback).await?))
        });
        join_all(clouds).await.into_iter().collect()
    }

    pub(super) async fn run(&self, id: &str, build: &Build) -> Result<Outputs> {
        let context = &build.context;
        let baked = self.bake(id, self.verification(context)?.as_slice(), build).await?;
        if self.verify {
            verdict::check_clustered(&baked, build).await?;
        }

        context.printer.info(&format!("{id}: publishing"));
        let folder = format!("{}/{}/images/{}", self.version, build.id(), self.name);
        let paths = Vec::from_iter(baked.files_to_publish().map(|name| baked.output.join(name)));
        let as_baked = |key: &str, digest| {
            if baked.image.formats.iter().any(|it| it.file == key && it.digest != digest) {
                fail!("the disk has changed since it was baked"; "remove {}, and run again", baked.output.display());
            }
            Ok(())
        };
        // Let both finish even if one fails, so that a rerun has less to do.
        let (files, targets) = tokio::join!(
            context.send(&paths, &folder, context.force, &as_baked),
            self.publish(&baked, build)
        );
        let (files, Baked { image, .. }) = (files?, baked);
        let first_format = image.formats.first().context("the image lists no disk format")?;
        let disk = format!("{folder}/{}", first_format.file);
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
        Ok(Outputs { files, image: Some(image), targets: targets?, ..Outputs::default() })
    }
}

async fn plan(request: &Request, context: &Context) -> Result<Plan> {
    image::plan(request, &context.transfers, context.config.top.access.access(false)).await
}
