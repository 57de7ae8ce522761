//! Decides which images to mirror, and under which names.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use kbake_common::error::Advise;
use kbake_common::oci::Layout;
use kbake_common::progress::Progress;
use kbake_common::reference::{DOCKER_HUB, Reference};
use kbake_common::reject;
use kbake_manifests::Mapping;
use kbake_release::Route;

use crate::commands::addons::{self, RegistryOptions, TemplateOptions};
use crate::printer::Printer;

#[derive(clap::Args)]
pub(super) struct Selection {
    /// Manifests, or folders of them [default: the built-in addons, if nothing else is named]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Also copy this image
    #[arg(long = "image", value_name = "REF")]
    images: Vec<String>,
    /// Also copy the images of this release's kubeadm, as its --image-repository expects them
    #[arg(long, value_name = "RELEASE")]
    kubernetes: Option<String>,
    #[command(flatten)]
    registry: RegistryOptions,
    #[command(flatten)]
    templates: TemplateOptions,
}

/// Who will pull an image, which decides its name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum User {
    Manifest,
    Kubeadm,
}

impl User {
    /// The annotation by which an archive remembers this user of an image.
    fn annotation(self) -> &'static str {
        match self {
            Self::Manifest => "kbake.mirror.v1.for-manifests",
            Self::Kubeadm => "kbake.mirror.v1.for-kubeadm",
        }
    }
}

/// The images to mirror.
pub(in crate::commands) struct Wanted(BTreeSet<(Route, User)>);

impl Selection {
    pub(super) async fn resolve(
        &self,
        from_archive: Option<&Layout>,
        to_archive: bool,
        printer: &Printer,
    ) -> Result<Wanted> {
        let mapping = match self.registry.mapping()? {
            mapping if mapping.moves_any() => mapping,
            // An archive keeps the old names, so the rules only have to pick every image.
            _ if to_archive => self.registry.mapping_or(Some("archive.invalid"))?,
            _ => reject!("there is nowhere to copy the images to";
                "add --registry HOST/PATH, --map FROM=TO or --to-archive DIR"),
        };

        let named = !(self.paths.is_empty() && self.images.is_empty() && self.kubernetes.is_none());
        let moves = match !self.paths.is_empty() || !named && from_archive.is_none() {
            true => addons::moves(&self.paths, &self.templates, &mapping, printer)?,
            false => Vec::new(),
        };
        let kubernetes = self.kubernetes.as_deref();
        let mut wanted = Wanted::gather(moves, &self.images, kubernetes, &mapping, printer).await?;
        if let (Some(archive), false) = (from_archive, named) {
            wanted.add_archive(archive, &mapping, printer)?;
        }

        if wanted.0.is_empty() {
            reject!("there is no image to copy";
                "`kbake addons --list-images`, with the same options, shows what was found");
        }
        if to_archive {
            let in_place = |(Route { source, .. }, user)| {
                (Route { destination: Reference::clone(&source), source }, user)
            };
            wanted.0 = wanted.0.into_iter().map(in_place).collect();
        } else {
            wanted.advise_kubeadm(printer);
        }
        Ok(wanted)
    }
}

impl Wanted {
    /// The images that manifests `moves`, those named, and those of the kubeadm in `kubernetes`.
    pub(in crate::commands) async fn gather(
        moves: Vec<(Reference, Reference)>,
        images: &[String],
        kubernetes: Option<&str>,
        mapping: &Mapping,
        printer: &Printer,
    ) -> Result<Self> {
        let route = |(source, destination)| (Route { source, destination }, User::Manifest);
        let mut wanted = Self(moves.into_iter().map(route).collect());
        for image in images {
            wanted.add(image, User::Manifest, mapping, printer).invalid()?;
        }
        if let Some(release) = kubernetes {
            for image in kbake_bake::kubeadm_images(release, Arc::new(printer.clone())).await? {
                wanted.add(&image.to_string(), User::Kubeadm, mapping, printer)?;
            }
        }
        Ok(wanted)
    }

    fn add(&mut self, image: &str, user: User, mapping: &Mapping, printer: &Printer) -> Result<()> {
        let source: Reference = image.parse()?;
        let name = match user {
            User::Manifest => image.to_owned(),
            User::Kubeadm => kubeadm_name(&source),
        };
        match mapping.apply(&name)? {
            Some(destination) => drop(self.0.insert((Route { source, destination }, user))),
            None => {
                printer.warn(&format!("skipped {image}: the registry options leave it where it is"))
            }
        }
        Ok(())
    }

    fn add_archive(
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
            let is_for = |user: User| entry.annotations.contains_key(user.annotation());
            if is_for(User::Kubeadm) {
                self.add(&name.to_string(), User::Kubeadm, mapping, printer)?;
            }
            if is_for(User::Manifest) || !is_for(User::Kubeadm) {
                for spelling in spellings(&name) {
                    self.add(&spelling, User::Manifest, mapping, printer)?;
                }
            }
        }
        Ok(())
    }

    /// kubeadm takes one repository for all of its images, and not every mapping gives it one.
    pub(in crate::commands) fn advise_kubeadm(&self, printer: &Printer) {
        let homes = self.0.iter().filter(|(_, user)| *user == User::Kubeadm).map(|(route, _)| {
            let name = &route.destination;
            let full = format!("{}/{}", name.registry(), name.repository());
            let own = route.source.repository().rsplit('/').next()?;
            Some(full.strip_suffix(own)?.strip_suffix('/')?.to_owned())
        });
        match &Vec::from_iter(BTreeSet::from_iter(homes))[..] {
            [] => {}
            [Some(home)] => printer.info(&format!("For kubeadm, use --image-repository {home}")),
            _ => printer.warn("no one --image-repository leads kubeadm to these names"),
        }
    }

    pub(in crate::commands) fn routes(&self) -> Vec<Route> {
        let mut routes = Vec::from_iter(self.0.iter().map(|(route, _)| route.clone()));
        routes.dedup();
        routes
    }

    /// Notes who wanted each image, so that the far side of an air gap needs only the archive.
    pub(super) fn label(&self, archive: &Layout) -> Result<()> {
        for (Route { source, .. }, user) in &self.0 {
            if let Some(mut entry) = archive.find(source)?
                && entry.annotations.insert(user.annotation().into(), "true".into()).is_none()
            {
                archive.set_name(source, &entry)?;
            }
        }
        Ok(())
    }
}

/// Under `--image-repository`, kubeadm asks for `coredns` and not for `coredns/coredns`.
fn kubeadm_name(image: &Reference) -> String {
    image.to_string().replace("/coredns/coredns:", "/coredns:")
}

/// How a manifest may have written `name`. `--layout flat` gives each another destination.
pub(in crate::commands) fn spellings(name: &Reference) -> Vec<String> {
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
