//! The container images and charts that one `[[addons]]` table mirrors.

use std::collections::BTreeMap;

use anyhow::Result;
use kbake_common::digest::Digest;
use kbake_common::reference::Reference;
use kbake_common::reject;
use kbake_manifests::{Findings, Mapping};
use kbake_release::{MirrorOptions, Route};

use super::pinning::Pinning;
use crate::operations::mirror::MirrorList;
use crate::pipeline::build::Build;
use crate::pipeline::config::AddonKeys;
use crate::pipeline::lock::{self, UPDATE_HINT};
use crate::pipeline::receipt::Container;

pub(super) struct AddonImages {
    pub(super) routes: Vec<Route>,
    /// The images that the manifests already name in the new registry, which are only looked for.
    already_moved: Vec<Route>,
    options: MirrorOptions,
}

impl AddonImages {
    /// Lists and pins the images of the table's `findings`, and those of the kubeadm of each of `releases`.
    pub(super) async fn pin(
        keys: &AddonKeys,
        mapping: &Mapping,
        findings: &Findings,
        releases: &[String],
        pinning: &mut Pinning<'_>,
    ) -> Result<Self> {
        let (context, printer) = (pinning.context, &pinning.context.printer);
        let releases = Vec::from_iter(releases.iter().map(String::as_str).filter(|_| keys.kubeadm));
        let mut list =
            MirrorList::new(&keys.image, &releases, mapping, &context.transfers, printer).await?;
        let unlisted = findings.incomplete.iter().filter(|entry| !list.covers(entry));
        keys.edits.checks.check_complete(unlisted, printer)?;
        list.add_found(findings, &BTreeMap::new());
        list.advise_kubeadm(printer);
        let (already_moved, routes) = list.routes().into_iter().partition(Route::is_in_place);
        let images = Self { routes, already_moved, options: keys.parts.mirror_options() };
        images.pin_tags(pinning).await?;
        Ok(images)
    }

    /// Pins the digest that each source's tag stands for.
    async fn pin_tags(&self, pinning: &mut Pinning<'_>) -> Result<()> {
        let context = pinning.context;
        // Another region's job may have pinned a tag already, and both must get the same image.
        let pin =
            |name: &Reference| pinning.new.tags.get(name).or(pinning.old.tags.get(name)).copied();
        if pinning.update.is_none()
            && let Some(Route { source, .. }) =
                self.routes.iter().find(|it| pin(&it.source).is_none())
        {
            reject!("{source} is not in {}", lock::FILE; "{UPDATE_HINT}");
        }
        // The lock does not pin referrers, and they take many requests to list.
        let options = MirrorOptions { dry_run: true, referrers: false, ..self.options.clone() };
        let copies_all_platforms = options.platforms.is_empty();
        let looks = context.mirror(&self.pinned(pin), options).await?;
        for (route, look) in self.routes.iter().zip(looks) {
            // The lock pins the source, whose digest a copy of some platforms does not have.
            let digest = if copies_all_platforms {
                look.digest
            } else {
                context.registries.digest_of_source(&look.route.source).await?
            };
            pinning.new.tags.extend(digest.map(|digest| (route.source.clone(), digest)));
        }
        Ok(())
    }

    /// The routes, with each source pinned to the digest that `pin` gives for it, if any.
    fn pinned(&self, pin: impl Fn(&Reference) -> Option<Digest>) -> Vec<Route> {
        let pinned = |Route { source, destination }: Route| match pin(&source) {
            Some(digest) => Route { source: source.with_digest(digest), destination },
            None => Route { source, destination },
        };
        self.routes.iter().cloned().map(pinned).collect()
    }

    /// Copies the images as the lock pins them, and returns all that the manifests need.
    pub(super) async fn mirror(&self, build: &Build) -> Result<Vec<Container>> {
        let routes = self.pinned(|name| build.lock.pins.tags.get(name).copied());
        let mut results = build.context.mirror(&routes, self.options.clone()).await?;
        results.extend(build.context.mirror(&self.already_moved, MirrorOptions::default()).await?);
        let routes = self.routes.iter().chain(&self.already_moved);
        let containers = routes.zip(results).filter_map(|(route, result)| {
            let source = (!route.is_in_place()).then(|| route.source.clone());
            Some(Container {
                name: route.destination.clone(),
                digest: result.digest?,
                source,
                pointer: None,
            })
        });
        Ok(containers.collect())
    }
}
