//! Decides which images to mirror, and under which names.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::oci::Layout;
use kbake_common::progress::Progress;
use kbake_common::reference::{DOCKER_HUB, Reference};
use kbake_common::transfers::Transfers;
use kbake_manifests::Mapping;
use kbake_release::Route;

use crate::printer::Printer;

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
pub(crate) struct Wanted(BTreeSet<(Route, User)>);

impl Wanted {
    /// The images that manifests `moves`, those named, and those of each of `releases`' kubeadm.
    pub(crate) async fn gather(
        moves: Vec<(Reference, Reference)>,
        images: &[String],
        releases: &[&str],
        mapping: &Mapping,
        transfers: &Transfers,
        printer: &Printer,
    ) -> Result<Self> {
        let route = |(source, destination)| (Route { source, destination }, User::Manifest);
        let mut wanted = Self(moves.into_iter().map(route).collect());
        for image in images {
            wanted.add(image, User::Manifest, mapping, printer).invalid()?;
        }
        for release in releases {
            for image in kbake_bake::kubeadm_images(release, transfers).await? {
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
        let Some(destination) = mapping.apply(&name)? else {
            printer.warn(&format!("skipped {image}: the registry options leave it where it is"));
            return Ok(());
        };
        self.0.insert((Route { source, destination }, user));
        // A node with a registry mirror, and the built-in addon, ask for CoreDNS by its own path.
        if user == User::Kubeadm && name != image {
            self.add(image, User::Manifest, mapping, printer)?;
        }
        Ok(())
    }

    /// Leaves out the tags under which signatures and the like are kept, as they go with their image.
    pub(crate) fn drop_attachments(&mut self) {
        let is_attachment = |tag: &str| {
            let name = tag.split('.').next().unwrap_or(tag);
            name.strip_prefix("sha256-").is_some_and(|hex| Digest::from_hex(hex).is_ok())
        };
        self.0.retain(|(route, _)| !route.source.tag().is_some_and(is_attachment));
    }

    /// Sends each image to its own name, as an archive keeps it.
    pub(crate) fn keep_names(&mut self) {
        let in_place = |(Route { source, .. }, user): (Route, User)| {
            (Route { destination: source.clone(), source }, user)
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
    pub(crate) fn advise_kubeadm(&self, printer: &Printer) {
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

    pub(crate) fn routes(&self) -> Vec<Route> {
        let mut routes = Vec::from_iter(self.0.iter().map(|(route, _)| route.clone()));
        routes.dedup();
        routes
    }

    /// Notes who wanted each image, so that the far side of an air gap needs only the archive.
    pub(crate) fn label(&self, archive: &Layout) -> Result<()> {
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
