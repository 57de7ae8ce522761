//! The hyperkube image: builds it, and pushes it or uploads its archive.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use kbake_bake::{Hyperkube, HyperkubeLock};
use kbake_common::oci::Layout;
use kbake_common::progress::Progress;
use kbake_common::reference::Reference;

use super::Pinning;
use crate::commands::hyperkube::{names, save};
use crate::commands::release::file::HyperkubeKeys;
use crate::commands::release::lock::Update;
use crate::commands::release::plan::Plan;
use crate::commands::release::receipt::{Container, Outputs};
use crate::commands::release::workplace::Workplace;

pub(in crate::commands::release) struct HyperkubeJob {
    pub(super) keys: HyperkubeKeys,
    pub(super) release: String,
}

impl HyperkubeJob {
    fn archive(&self) -> Option<&str> {
        self.keys.output.as_deref().or(self.keys.push.is_empty().then_some("hyperkube.tar"))
    }

    pub(super) fn describe(&self) -> String {
        let pushes = self.keys.push.iter().map(|registry| format!(", push to {registry}"));
        let upload = self.archive().map(|name| format!(", upload {name}"));
        format!("build{}", String::from_iter(pushes.chain(upload)))
    }

    async fn plan(&self, lock: Option<&HyperkubeLock>, place: &Workplace) -> Result<Hyperkube> {
        let (mirrors, progress) = (&place.file.top.mirror, Arc::new(place.printer.clone()));
        match lock {
            Some(lock) => Hyperkube::locked(&self.release, mirrors, lock, progress).await,
            None => Hyperkube::plan(&self.release, mirrors, progress).await,
        }
    }

    /// Its names at every registry, under the tag of `version`.
    fn names(&self, hyperkube: &Hyperkube, version: &str) -> Result<Vec<Reference>> {
        let at = |registry: &String| names(Some(registry), version, hyperkube.architecture());
        Ok(self.keys.push.iter().map(at).collect::<Result<Vec<_>>>()?.concat())
    }

    pub(super) async fn pin(&self, pinning: &mut Pinning<'_>) -> Result<()> {
        let place = pinning.place;
        let old =
            pinning.old.hyperkube.as_ref().filter(|_| pinning.update != Some(Update::Packages));
        let hyperkube =
            pinning.refit("hyperkube", old, async |lock| self.plan(lock, place).await).await?;
        // A wrong login or host should not cost a build to find.
        let names = self.names(&hyperkube, &hyperkube.version())?;
        try_join_all(names.iter().map(|name| place.registries.digest_of(name))).await?;
        pinning.new.hyperkube = Some(hyperkube.lock());
        Ok(())
    }

    pub(super) async fn run(&self, plan: &Plan) -> Result<Outputs> {
        let (place, folder) = (&plan.place, tempfile::tempdir()?);
        let layout = Layout::create(&folder.path().join(".layout"))?;
        let lock = plan.lock.pins.hyperkube.as_ref().context("the lock has no hyperkube")?;
        let turn = place.turn().await?;
        place.printer.info("hyperkube: building");
        let hyperkube = self.plan(Some(lock), place).await?;
        let image = hyperkube.build(&layout).await?;
        drop(turn);

        // The tag of the version is a pointer. Until it moves, the build has a tag of its own.
        let own = self.names(&hyperkube, &format!("{}-{}", plan.version, plan.lock.build))?;
        let pointers = self.names(&hyperkube, &plan.version)?;
        let mut outputs = Outputs::default();
        if let Some(name) = self.archive() {
            let path = folder.path().join(name);
            let unpushed = names(None, &plan.version, hyperkube.architecture())?;
            save(&layout, &image, if pointers.is_empty() { &unpushed } else { &pointers }, &path)?;
            let folder = format!("{}/hyperkube", plan.folder());
            outputs.files = place.send(&[path], &folder, place.force).await?;
        }
        if !own.is_empty() {
            place.registries.push(&layout, &image, &own).await?;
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
