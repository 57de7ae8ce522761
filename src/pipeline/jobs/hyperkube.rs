//! The hyperkube image: builds it, and pushes it or uploads its archive.

use anyhow::{Context as _, Result};
use futures_util::future::try_join_all;
use kbake_bake::{Hyperkube, HyperkubeLock};
use kbake_common::oci::Layout;
use kbake_common::progress::Progress;
use kbake_common::reference::Reference;
use kbake_common::scratch::Scratch;

use super::pinning::Pinning;
use crate::operations::hyperkube::{names, save};
use crate::options::release::Update;
use crate::pipeline::build::Build;
use crate::pipeline::config::HyperkubeKeys;
use crate::pipeline::context::Context;
use crate::pipeline::receipt::{Container, Outputs};

pub(super) struct HyperkubeJob {
    pub(super) keys: HyperkubeKeys,
    pub(super) version: String,
    pub(super) release: String,
}

impl HyperkubeJob {
    fn archive(&self) -> Option<&str> {
        let named = self.keys.output.as_ref().map(|name| &*name.text);
        named.or(self.keys.push.is_empty().then_some("hyperkube.tar"))
    }

    pub(super) fn describe(&self) -> String {
        let pushes = self.keys.push.iter().map(|registry| format!(", push to {registry}"));
        let upload = self.archive().map(|name| format!(", upload {name}"));
        format!("build{}", String::from_iter(pushes.chain(upload)))
    }

    async fn plan(&self, lock: Option<&HyperkubeLock>, context: &Context) -> Result<Hyperkube> {
        Hyperkube::over(&self.release, &context.config.top.mirror, lock, &context.link).await
    }

    /// Its names at every registry, under the tag of `version`.
    fn names(&self, hyperkube: &Hyperkube, version: &str) -> Result<Vec<Reference>> {
        let mut all = Vec::new();
        for registry in &self.keys.push {
            all.extend(names(Some(&registry.path), version, hyperkube.architecture())?);
        }
        Ok(all)
    }

    pub(super) async fn pin(&self, id: &str, pinning: &mut Pinning<'_>) -> Result<()> {
        let context = pinning.context;
        let old = pinning.old.hyperkubes().get(id).copied();
        let old = old.filter(|_| pinning.update != Some(Update::Packages));
        let hyperkube = pinning.refit(id, old, async |lock| self.plan(lock, context).await).await?;
        // A wrong login or host should not cost a build to find.
        let names = self.names(&hyperkube, &hyperkube.version())?;
        try_join_all(names.iter().map(|name| context.registries.digest_of(name))).await?;
        pinning.new.set_hyperkube(id, hyperkube.lock());
        Ok(())
    }

    pub(super) async fn run(&self, id: &str, build: &Build) -> Result<Outputs> {
        let (context, folder) = (&build.context, Scratch::new()?);
        let layout = Layout::create(&folder.path().join(".layout"))?;
        let lock = *build.lock.pins.hyperkubes().get(id).context("the lock lacks it")?;
        let turn = context.turn().await?;
        context.printer.info(&format!("{id}: building"));
        let hyperkube = self.plan(Some(lock), context).await?;
        let image = hyperkube.build(&layout).await?;
        drop(turn);

        // The tag of the version is a pointer. Until it moves, the build has a tag of its own.
        let own = self.names(&hyperkube, &format!("{}-{}", self.version, build.id()))?;
        let pointers = self.names(&hyperkube, &self.version)?;
        let mut outputs = Outputs::default();
        if let Some(name) = self.archive() {
            let path = folder.path().join(name);
            let unpushed = names(None, &self.version, hyperkube.architecture())?;
            save(&layout, &image, if pointers.is_empty() { &unpushed } else { &pointers }, &path)?;
            let folder = format!("{}/{}/hyperkube", self.version, build.id());
            outputs.files = context.send(&[path], &folder, context.force, &|_, _| Ok(())).await?;
        }
        if !own.is_empty() {
            context.registries.push(&layout, &image, &own).await?;
        }
        let container = |(name, pointer)| Container {
            name,
            digest: image.digest,
            source: None,
            pointer: Some(pointer),
        };
        outputs.containers = own.into_iter().zip(pointers).map(container).collect();
        Ok(outputs)
    }
}
