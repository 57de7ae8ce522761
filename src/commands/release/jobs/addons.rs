//! One region's addons: renders them, mirrors their images, and uploads the manifests.

use std::path::Path;

use anyhow::Result;
use kbake_common::digest::Digest;
use kbake_common::reference::Reference;
use kbake_common::reject;
use kbake_release::{Destination, Route};
use tempfile::TempDir;

use super::Pinning;
use super::files::Bundle;
use crate::commands::mirror::Wanted;
use crate::commands::release::file::{AddonKeys, Addons};
use crate::commands::release::lock::{self, TAKE_EDITS};
use crate::commands::release::plan::Plan;
use crate::commands::release::receipt::{Container, Outputs};

pub(in crate::commands::release) struct AddonsJob {
    region: Option<String>,
    keys: AddonKeys,
    /// The release whose kubeadm lists its images.
    release: String,
    /// Pinning renders the manifests into this folder, and finds the routes.
    rendered: TempDir,
    pub(super) routes: Vec<Route>,
}

impl AddonsJob {
    pub(super) fn new(Addons { region, keys, .. }: Addons, release: &str) -> Result<Self> {
        let (release, rendered) = (release.to_owned(), tempfile::tempdir()?);
        Ok(Self { region, keys, release, rendered, routes: Vec::new() })
    }

    pub(super) fn id(&self) -> String {
        self.name('-')
    }

    fn name(&self, separator: char) -> String {
        self.region.as_ref().map_or("addons".into(), |region| format!("addons{separator}{region}"))
    }

    fn bundle(&self) -> Bundle {
        Bundle { paths: vec![self.rendered.path().to_owned()], folder: self.name('/') }
    }

    pub(super) async fn pin(&mut self, id: &str, pinning: &mut Pinning<'_>) -> Result<()> {
        let (place, keys) = (pinning.place, &self.keys);
        // With `path = "."`, what the last run wrote would be read as manifests.
        let own = place.file.upload.destination.iter().filter_map(Destination::folder);
        let skip: Vec<&Path> = own.chain([&*place.file.top.output]).collect();
        let moves = keys.edits.write_to(&keys.path, &skip, self.rendered.path(), &place.printer)?;
        self.bundle().pin(id, pinning).await?;
        if !keys.mirror {
            return Ok(());
        }

        let (mapping, release) =
            (keys.edits.registry.mapping()?, keys.kubeadm.then_some(&*self.release));
        let wanted = Wanted::gather(moves, &keys.image, release, &mapping, &place.printer).await?;
        wanted.advise_kubeadm(&place.printer);
        self.routes = wanted.routes();
        // Another region may have looked already, and a tag must not move between the two.
        let pin =
            |name: &Reference| pinning.new.tags.get(name).or(pinning.old.tags.get(name)).copied();
        if pinning.update.is_none()
            && let Some(Route { source, .. }) =
                self.routes.iter().find(|it| pin(&it.source).is_none())
        {
            reject!("{source} is not in {}", lock::FILE; "{TAKE_EDITS}");
        }
        let looks = place.mirror(&self.pinned(pin), true).await?;
        let found = self.routes.iter().zip(looks);
        pinning
            .new
            .tags
            .extend(found.filter_map(|(route, it)| Some((route.source.clone(), it.digest?))));
        Ok(())
    }

    /// The routes, with each source held to its digest where `pin` knows one.
    fn pinned(&self, pin: impl Fn(&Reference) -> Option<Digest>) -> Vec<Route> {
        let pinned = |Route { source, destination }: Route| match pin(&source) {
            Some(digest) => Route { source: source.with_digest(digest), destination },
            None => Route { source, destination },
        };
        self.routes.iter().cloned().map(pinned).collect()
    }

    pub(super) async fn run(&self, id: &str, plan: &Plan) -> Result<Outputs> {
        // The images first, so that a manifest can be used as soon as it is there.
        let routes = self.pinned(|name| plan.lock.pins.tags.get(name).copied());
        let copies = self.routes.iter().zip(plan.place.mirror(&routes, false).await?);
        let containers = copies.filter_map(|(route, copy)| {
            let (name, source) = (route.destination.clone(), Some(route.source.clone()));
            Some(Container { name, digest: copy.digest?, source, pointer: None })
        });
        let containers = containers.collect();
        Ok(Outputs { containers, files: self.bundle().send(id, plan).await?, ..Outputs::default() })
    }
}
