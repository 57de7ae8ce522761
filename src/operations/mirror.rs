//! Decides which images to mirror, and under which names.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use itertools::Itertools;
use kbake_common::error::Advise;
use kbake_common::oci::{Descriptor, Layout};
use kbake_common::progress::Progress;
use kbake_common::reference::{DOCKER_HUB, Reference};
use kbake_common::transfers::Transfers;
use kbake_manifests::{Findings, Incomplete, Mapping};
use kbake_release::Route;

use crate::printer::Printer;

/// Who will pull an image, which decides its name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Puller {
    Manifest,
    Kubeadm,
}

impl Puller {
    /// The annotation by which an archive records that this puller needs an image.
    fn annotation(self) -> &'static str {
        match self {
            Self::Manifest => "kbake.mirror.v1.for-manifests",
            Self::Kubeadm => "kbake.mirror.v1.for-kubeadm",
        }
    }
}

/// The images to mirror.
#[derive(Default)]
pub(crate) struct MirrorList(BTreeSet<(Route, Puller)>);

impl MirrorList {
    /// The `images` that the user named, and those that the kubeadm of each of `releases` lists.
    pub(crate) async fn new(
        images: &[String],
        releases: &[&str],
        mapping: &Mapping,
        transfers: &Transfers,
        printer: &Printer,
    ) -> Result<Self> {
        let mut list = Self::default();
        for image in images {
            list.add(image, Puller::Manifest, mapping, printer).invalid()?;
        }
        for release in releases {
            for image in kbake_bake::kubeadm_images(release, transfers).await? {
                list.add(&image.to_string(), Puller::Kubeadm, mapping, printer)?;
            }
        }
        Ok(list)
    }

    /// Whether the list has an image under the name or prefix that `incomplete` stands for.
    pub(crate) fn covers(&self, incomplete: &Incomplete) -> bool {
        self.0.iter().any(|(Route { destination, .. }, _)| {
            let name = format!("{}/{}", destination.registry(), destination.repository());
            let rest = name.strip_prefix(&incomplete.new_name);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        })
    }

    /// Adds the images of manifests. One that has moved already is copied from its entry in
    /// `origins`, and is only looked for if it has none.
    pub(crate) fn add_found(
        &mut self,
        findings: &Findings,
        origins: &BTreeMap<Reference, Reference>,
    ) {
        for image in &findings.images {
            let route = match image.references() {
                Some((source, Some(destination))) => Route { source, destination },
                Some((name, None)) if image.already_moved => {
                    Route { source: origins.get(&name).unwrap_or(&name).clone(), destination: name }
                }
                _ => continue,
            };
            self.0.insert((route, Puller::Manifest));
        }
    }

    fn add(
        &mut self,
        image: &str,
        puller: Puller,
        mapping: &Mapping,
        printer: &Printer,
    ) -> Result<()> {
        let source: Reference = image.parse()?;
        let name = match puller {
            Puller::Manifest => image.to_owned(),
            Puller::Kubeadm => kubeadm_name(&source),
        };
        let in_place = mapping.has_moved(image).then(|| source.clone());
        let Some(destination) = mapping.apply(&name)?.or(in_place) else {
            printer.warn(&format!("skipped {image}: the registry options leave it where it is"));
            return Ok(());
        };
        self.0.insert((Route { source, destination }, puller));
        // A node with a registry mirror, and the built-in addon, ask for CoreDNS by its own path.
        if puller == Puller::Kubeadm && name != image {
            self.add(image, Puller::Manifest, mapping, printer)?;
        }
        Ok(())
    }

    /// Makes each image's destination its own name, which is how an archive keeps it.
    pub(crate) fn keep_names(&mut self) {
        let in_place = |(Route { source, .. }, puller): (Route, Puller)| {
            (Route { destination: source.clone(), source }, puller)
        };
        self.0 = std::mem::take(&mut self.0).into_iter().map(in_place).collect();
    }

    /// Adds every image of `archive`.
    pub(crate) fn add_archive(
        &mut self,
        archive: &Layout,
        mapping: &Mapping,
        printer: &Printer,
    ) -> Result<()> {
        for entry in archive.images()? {
            let name = entry
                .name()
                .with_context(|| format!("{} in the archive has no full name", entry.digest))
                .hint("write the archive with `kbake mirror --to-archive`")
                .invalid()?;
            // Signatures and the like go with their image, if they go at all.
            if name.is_attachment() {
                continue;
            }
            let is_for = |puller: Puller| entry.annotations.contains_key(puller.annotation());
            if is_for(Puller::Kubeadm) {
                self.add(&name.to_string(), Puller::Kubeadm, mapping, printer)?;
            }
            if is_for(Puller::Manifest) || !is_for(Puller::Kubeadm) {
                for spelling in spellings(&name) {
                    self.add(&spelling, Puller::Manifest, mapping, printer)?;
                }
            }
        }
        Ok(())
    }

    /// Tells the user which `--image-repository` kubeadm needs, or that no single one would work.
    pub(crate) fn advise_kubeadm(&self, printer: &Printer) {
        let repositories =
            self.0.iter().filter(|(_, puller)| *puller == Puller::Kubeadm).map(|(route, _)| {
                let name = &route.destination;
                let full = format!("{}/{}", name.registry(), name.repository());
                let own = route.source.repository().rsplit('/').next()?;
                Some(full.strip_suffix(own)?.strip_suffix('/')?.to_owned())
            });
        match &Vec::from_iter(BTreeSet::from_iter(repositories))[..] {
            [] => {}
            [Some(repository)] => printer.info(&format!("For kubeadm, use --image-repository {repository}")),
            _ => printer.warn("kubeadm cannot use these copies: its --image-repository needs all of them directly below one path"),
        }
    }

    pub(crate) fn routes(&self) -> Vec<Route> {
        let mut routes = self.0.iter().map(|(route, _)| route.clone()).dedup().collect_vec();
        // An image that another route copies need not be looked for.
        let copied: BTreeSet<_> = routes
            .iter()
            .filter(|route| !route.is_in_place())
            .map(|route| route.destination.clone())
            .collect();
        routes.retain(|route| !route.is_in_place() || !copied.contains(&route.destination));
        routes
    }

    /// Records in `archive` who pulls each image, so that `--from-archive` alone gives it the right names.
    pub(crate) fn label(&self, archive: &Layout) -> Result<()> {
        let named = |entry: Descriptor| Some((entry.name()?.with_default_tag(), entry));
        let mut entries: BTreeMap<_, _> = archive.images()?.into_iter().filter_map(named).collect();
        let mut labelled = BTreeSet::new();
        for (Route { source, .. }, puller) in &self.0 {
            let name = source.clone().with_default_tag();
            if let Some(entry) = entries.get_mut(&name)
                && entry.annotations.insert(puller.annotation().into(), "true".into()).is_none()
            {
                labelled.insert(name);
            }
        }
        archive.set_names(entries.into_iter().filter(|(name, _)| labelled.contains(name)))
    }
}

/// Under `--image-repository`, kubeadm asks for `coredns` and not for `coredns/coredns`.
fn kubeadm_name(image: &Reference) -> String {
    image.to_string().replace("/coredns/coredns:", "/coredns:")
}

/// The ways in which a manifest can spell `name`. `--layout flat` gives each its own destination.
pub(crate) fn spellings(name: &Reference) -> Vec<String> {
    let full = name.to_string();
    let short = full.strip_prefix(DOCKER_HUB).and_then(|rest| rest.strip_prefix('/'));
    let short = short.map(|short| short.trim_start_matches("library/").to_owned());
    let short = short.filter(|short| short.parse().is_ok_and(|parsed: Reference| parsed == *name));
    short.into_iter().chain([full]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_docker_hub_has_short_names() {
        let spell = |name: &str| spellings(&name.parse().unwrap());
        assert_eq!(spell("busybox:1"), ["busybox:1", "docker.io/library/busybox:1"]);
        assert_eq!(spell("docker.io/a.b/c:1"), ["docker.io/a.b/c:1"]);
        assert_eq!(spell("r.test/library/c:1"), ["r.test/library/c:1"]);
    }
}
