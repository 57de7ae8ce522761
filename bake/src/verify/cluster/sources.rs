//! The container images that are at hand, and which of them serves each need.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::image::Image;
use kbake_common::oci::{Descriptor, Layout};
use kbake_common::reference::Reference;
use kbake_common::reject;

use super::needs::{Need, User, program};
use super::request::Cluster;
use crate::context::Context;
use crate::image_archive::{Archive, whole_name};

/// An image that is at hand.
#[derive(Clone)]
pub(super) struct Source {
    pub(super) name: Reference,
    /// What the runtime calls it once it is imported.
    pub(super) imported_as: String,
    digest: Option<Digest>,
    pub(super) place: Place,
}

#[derive(Clone)]
pub(super) enum Place {
    Preloaded,
    Layout(Layout, Box<Descriptor>),
    /// An archive that the runtime imports as it is.
    Tar(PathBuf),
}

/// What the node has preloaded, and then what the cluster's archives hold.
pub(super) async fn list(
    context: &Context,
    cluster: &Cluster,
    image: &Image,
) -> Result<Vec<Source>> {
    let mut sources = Vec::new();
    for name in &image.preloaded_images {
        let (imported_as, place) = (name.clone(), Place::Preloaded);
        sources.push(Source { name: name.parse()?, imported_as, digest: None, place });
    }
    for path in &cluster.images {
        let found = if path.is_dir() { in_layout(path) } else { in_tar(context, path).await };
        let context = || format!("cannot take container images from {}", path.display());
        sources.extend(found.with_context(context).invalid()?);
    }
    Ok(sources)
}

fn in_layout(folder: &Path) -> Result<Vec<Source>> {
    let layout = Layout::open(folder)?;
    let source = |entry: Descriptor| {
        let (name, digest) = (entry.name()?, Some(entry.digest));
        let place = Place::Layout(layout.clone(), entry.into());
        Some(Source { imported_as: whole_name(&name), name, digest, place })
    };
    Ok(layout.images()?.into_iter().filter_map(source).collect())
}

async fn in_tar(context: &Context, path: &Path) -> Result<Vec<Source>> {
    if !path.exists() {
        reject!("there is no such file or folder"; "name an OCI layout or an archive of images");
    }
    let archive = Archive::of_path(context, path.to_owned()).await?;
    let mut sources = Vec::new();
    for image in &archive.images {
        let (imported_as, place) =
            (image.names[0].clone(), Place::Tar(context.cache().path(&archive.blob)));
        sources.push(Source {
            name: imported_as.parse()?,
            imported_as,
            digest: image.digest,
            place,
        });
    }
    Ok(sources)
}

/// How well a source serves a need, the worst first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Hyperkube,
    /// It has another name, which ends in this many of the same characters.
    Renamed(usize),
    Exact,
}

/// The first of the sources that serve `need` best.
pub(super) fn choose<'a>(
    need: &Need,
    sources: &'a [Source],
    cluster: &Cluster,
) -> Option<&'a Source> {
    let fits = sources.iter().filter_map(|source| Some((fit(need, source, cluster)?, source)));
    fits.rev().max_by(|(a, _), (b, _)| a.cmp(b)).map(|(_, source)| source)
}

fn fit(need: &Need, source: &Source, cluster: &Cluster) -> Option<Fit> {
    let (wanted, found) = (&need.name, &source.name);
    let is_preloaded = matches!(source.place, Place::Preloaded);
    // A node knows a preloaded image only by the names that are listed for it.
    if whole_name(wanted) == source.imported_as {
        return Some(Fit::Exact);
    }
    let is_same_version = match wanted.digest() {
        Some(digest) => source.digest == Some(digest),
        None => found.tag().unwrap_or(&found.version()) == wanted.version(),
    };
    let renamed = Fit::Renamed(common_ending(&untagged(wanted), &untagged(found)));
    match need.user {
        _ if !is_same_version => None,
        // A real cluster's kubeadm is told its repository, so any will do.
        User::Kubeadm if program(wanted) == program(found) => Some(renamed),
        User::Kubeadm => {
            let is_hyperkube = program(found).split('-').next() == Some("hyperkube");
            (is_hyperkube && program(wanted).starts_with("kube-")).then_some(Fit::Hyperkube)
        }
        // No mirror is fed from a node, so a real one would lack the image under this name.
        _ if is_preloaded => None,
        _ if wanted.digest().is_some() || untagged(wanted) == untagged(found) => Some(renamed),
        _ => (cluster.is_mirror_of)(wanted, found).then_some(renamed),
    }
}

fn untagged(image: &Reference) -> String {
    format!("{}/{}", image.registry(), image.repository())
}

fn common_ending(a: &str, b: &str) -> usize {
    a.bytes().rev().zip(b.bytes().rev()).take_while(|(a, b)| a == b).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which of the images is chosen for `name`. Each that is archived has the digest of its name.
    fn chosen(user: &User, name: &str, preloaded: &[&str], archived: &[&str]) -> Option<String> {
        let source = |name: &&str, digest, place| {
            let name: Reference = name.parse().unwrap();
            Source { imported_as: whole_name(&name), name, digest, place }
        };
        let mut sources =
            Vec::from_iter(preloaded.iter().map(|it| source(it, None, Place::Preloaded)));
        let in_tar = |name| source(name, Some(Digest::of(name)), Place::Tar(PathBuf::new()));
        sources.extend(archived.iter().map(in_tar));
        let is_mirror_of =
            |name: &Reference, source: &Reference| name.repository().ends_with(source.repository());
        let need = Need { name: name.parse().unwrap(), user: user.clone() };
        let cluster = Cluster { is_mirror_of, ..Cluster::default() };
        choose(&need, &sources, &cluster).map(|source| source.name.to_string())
    }

    #[test]
    fn an_addon_takes_its_own_name_or_the_image_that_a_mirror_gives_that_name() {
        let addon = &User::Addon("a".into());
        let archived =
            ["a.test/app:1", "a.test/team/app:1", "b.test/team/app:1", "a.test/db:latest"];
        let pinned = format!("c.test/any:9@{}", Digest::of("b.test/team/app:1"));
        let wrong_pin = format!("a.test/app:1@{}", Digest::of("another"));
        for (name, expected) in [
            ("a.test/app:1", Some("a.test/app:1")),
            ("a.test/db", Some("a.test/db:latest")),
            ("m.test/k8s/team/app:1", Some("a.test/team/app:1")),
            ("m.test/b.test/team/app:1", Some("b.test/team/app:1")),
            (&pinned, Some("b.test/team/app:1")),
            (&wrong_pin, None),
            ("m.test/k8s/team/app:2", None),
            ("m.test/other:1", None),
        ] {
            assert_eq!(chosen(addon, name, &[], &archived).as_deref(), expected, "{name}");
        }
        assert_eq!(chosen(addon, "m.test/app:1", &["a.test/app:1"], &[]), None);
    }

    #[test]
    fn kubeadm_takes_its_programs_from_any_repository_and_last_from_hyperkube() {
        let (preloaded, archived) = (["m.test/k8s/kube-proxy:v1"], ["m.test/hyperkube-amd64:v1"]);
        for (name, expected) in [
            ("registry.k8s.io/kube-proxy:v1", Some(preloaded[0])),
            ("registry.k8s.io/kube-apiserver:v1", Some(archived[0])),
            ("registry.k8s.io/kube-apiserver:v2", None),
            ("registry.k8s.io/etcd:v1", None),
        ] {
            let found = chosen(&User::Kubeadm, name, &preloaded, &archived);
            assert_eq!(found.as_deref(), expected, "{name}");
        }
    }
}
