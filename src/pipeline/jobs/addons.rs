//! One region's addons: renders them, mirrors their images, and uploads the manifests.

use std::path::Path;

use anyhow::Result;
use kbake_common::digest::Digest;
use kbake_common::reference::Reference;
use kbake_common::reject;
use kbake_common::scratch::Scratch;
use kbake_release::Route;

use super::files::FileSet;
use super::pinning::Pinning;
use crate::operations::addons;
use crate::operations::mirror::Wanted;
use crate::pipeline::build::Build;
use crate::pipeline::config::{AddonKeys, Addons};
use crate::pipeline::lock::{self, TAKE_EDITS};
use crate::pipeline::receipt::{Container, Outputs};

pub(super) struct AddonsJob {
    region: Option<String>,
    keys: AddonKeys,
    /// The releases whose kubeadm lists its images.
    releases: Vec<String>,
    /// Pinning renders the manifests into this folder, and finds the routes.
    rendered: Scratch,
    pub(super) routes: Vec<Route>,
}

impl AddonsJob {
    pub(super) fn new(Addons { region, keys, .. }: Addons, releases: Vec<String>) -> Result<Self> {
        Ok(Self { region, keys, releases, rendered: Scratch::new()?, routes: Vec::new() })
    }

    pub(super) fn id(&self) -> String {
        self.name('-')
    }

    fn name(&self, separator: char) -> String {
        self.region.as_ref().map_or("addons".into(), |region| format!("addons{separator}{region}"))
    }

    fn files(&self) -> FileSet {
        FileSet { paths: vec![self.rendered.path().to_owned()], folder: self.name('/') }
    }

    pub(super) async fn pin(&mut self, id: &str, pinning: &mut Pinning<'_>) -> Result<()> {
        let (context, keys) = (pinning.context, &self.keys);
        // With `path = "."`, what the last run wrote would be read as manifests.
        let own = context.config.upload.destination.iter().filter_map(|it| it.folder());
        let skip: Vec<&Path> = own.chain([&*context.config.top.output]).collect();
        let manifests = addons::load(&keys.edits, &keys.path, &skip, &context.printer)?;
        let moves = manifests.write_to(self.rendered.path(), &context.printer).await?;
        self.files().pin(id, pinning).await?;
        if !keys.mirror {
            return Ok(());
        }

        let mapping = keys.edits.registry.mapping()?;
        let releases =
            Vec::from_iter(self.releases.iter().map(String::as_str).filter(|_| keys.kubeadm));
        let wanted = Wanted::gather(
            moves,
            &keys.image,
            &releases,
            &mapping,
            &context.transfers,
            &context.printer,
        )
        .await?;
        wanted.advise_kubeadm(&context.printer);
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
        let (routes, mut selection) = (self.pinned(pin), keys.parts.selection());
        // No lock pins them, and they take many requests to list.
        selection.referrers = false;
        let looks = context.mirror(&routes, &selection, true).await?;
        for (route, look) in self.routes.iter().zip(looks) {
            // The lock pins the source, whose digest a copy of some platforms does not have.
            let digest = match selection.platforms.is_empty() {
                true => look.digest,
                false => context.registries.digest_of(&look.route.source).await?,
            };
            pinning.new.tags.extend(digest.map(|digest| (route.source.clone(), digest)));
        }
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

    pub(super) async fn run(&self, id: &str, build: &Build) -> Result<Outputs> {
        // The images first, so that a manifest can be used as soon as it is there.
        let routes = self.pinned(|name| build.lock.pins.tags.get(name).copied());
        let copies = build.context.mirror(&routes, &self.keys.parts.selection(), false).await?;
        let copies = self.routes.iter().zip(copies);
        let containers = copies.filter_map(|(route, copy)| {
            let (name, source) = (route.destination.clone(), Some(route.source.clone()));
            Some(Container { name, digest: copy.digest?, source, pointer: None })
        });
        let containers = containers.collect();
        Ok(Outputs { containers, files: self.files().send(id, build).await?, ..Outputs::default() })
    }
}
