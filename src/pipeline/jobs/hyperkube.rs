//! The hyperkube image: builds it, pushes it or uploads its archive, and uploads its SBOM.

use anyhow::{Context as _, Result};
use kbake_bake::{Hyperkube, HyperkubeLock};
use kbake_common::architecture::Architecture;
use kbake_common::oci::{Descriptor, Layout};
use kbake_common::progress::Progress;
use kbake_common::reference::Reference;
use kbake_common::scratch::Scratch;

use super::pinning::Pinning;
use crate::operations::hyperkube::{self, names};
use crate::options::architecture;
use crate::options::release::Update;
use crate::pipeline::build::Build;
use crate::pipeline::config::HyperkubeKeys;
use crate::pipeline::context::Context;
use crate::pipeline::receipt::{Container, Outputs};

const DEFAULT_ARCHIVE: &str = "hyperkube.tar";

pub(super) struct HyperkubeJob {
    pub(super) keys: HyperkubeKeys,
    pub(super) version: String,
    pub(super) release: String,
}

impl HyperkubeJob {
    fn archive(&self) -> Option<&str> {
        self.keys.output.as_deref().or(self.keys.push.is_empty().then_some(DEFAULT_ARCHIVE))
    }

    pub(super) fn describe(&self) -> String {
        let pushes = self.keys.push.iter().map(|registry| format!(", push to {registry}"));
        let upload = self.archive().map(|name| format!(", upload {name}"));
        format!("build{}", String::from_iter(pushes.chain(upload)))
    }

    fn architectures(&self) -> Vec<Architecture> {
        architecture::distinct(&self.keys.arch)
    }

    async fn plan(
        &self,
        architecture: Architecture,
        lock: Option<&HyperkubeLock>,
        context: &Context,
    ) -> Result<Hyperkube> {
        let (config, transfers) = (&context.config, &context.transfers);
        let release = config.release_for(&self.release, architecture);
        Hyperkube::new(architecture, &release, &config.top.mirror, lock, transfers).await
    }

    /// The image's names in every registry, with `version` as their tag.
    fn names(&self, version: &str) -> Result<Vec<Reference>> {
        let mut all = Vec::new();
        for registry in &self.keys.push {
            all.extend(names(Some(registry.as_str()), version, &self.architectures())?);
        }
        Ok(all)
    }

    pub(super) async fn pin(&self, job: &str, pinning: &mut Pinning<'_>) -> Result<()> {
        let context = pinning.context;
        for architecture in self.architectures() {
            let id = &lock_id(job, architecture);
            let old = pinning.old.hyperkubes().get(&**id).copied();
            let old = old.filter(|_| pinning.update != Some(Update::Packages));
            let hyperkube = pinning
                .refit(id, old, async |lock| self.plan(architecture, lock, context).await)
                .await?;
            pinning.new.set_hyperkube(id, hyperkube.lock());
        }
        // Before the build, so that a wrong login or someone else's tag is found early.
        let names = self.names(&self.version)?;
        hyperkube::check_replaceable(&context.registries, &names, &self.version, context.force)
            .await
    }

    pub(super) async fn run(&self, id: &str, build: &Build) -> Result<Outputs> {
        let (context, folder) = (&build.context, Scratch::new()?);
        let layout = Layout::create(&folder.path().join(".layout"))?;
        let (turn, mut plans) = (context.turn().await?, Vec::new());
        context.printer.info(&format!("{id}: building"));
        for architecture in self.architectures() {
            let lock = build.lock.pins.hyperkubes().get(&*lock_id(id, architecture)).copied();
            plans.push(
                self.plan(architecture, Some(lock.context("the lock lacks it")?), context).await?,
            );
        }
        let built = hyperkube::build(&plans, layout).await?;
        drop((turn, plans));

        // The build is pushed under a tag of its own. The `finish` job moves the version's tag to it.
        let own = self.names(&format!("{}-{}", self.version, build.id()))?;
        let pointers = self.names(&self.version)?;
        let archive = folder.path().join(self.archive().unwrap_or(DEFAULT_ARCHIVE));
        let mut files = built.save_sboms_beside(&archive)?;
        if self.archive().is_some() {
            let unpushed = names(None, &self.version, &self.architectures())?;
            built.save(if pointers.is_empty() { &unpushed } else { &pointers }, &archive)?;
            files.push(archive);
        }
        let destination = format!("{}/{}/hyperkube", self.version, build.id());
        let files = context.send(&files, &destination, context.force, &|_, _| Ok(())).await?;
        if !own.is_empty() {
            built.push(&context.registries, &own, &context.printer).await?;
        }
        let container = |((name, image), pointer): ((Reference, Descriptor), Reference)| {
            Container { name, digest: image.digest, source: None, pointer: Some(pointer) }
        };
        let containers = built.named(&own).into_iter().zip(pointers).map(container).collect();
        Ok(Outputs { files, containers, ..Outputs::default() })
    }
}

/// The key of the image for `architecture` in `release.lock`.
fn lock_id(job: &str, architecture: Architecture) -> String {
    if architecture == Architecture::Amd64 {
        job.to_owned()
    } else {
        format!("{job}-{architecture}")
    }
}
