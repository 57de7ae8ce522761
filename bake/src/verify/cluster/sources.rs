//! Lists the container images that are preloaded or in an archive, and chooses one for each that is
//! needed.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::image::Image;
use kbake_common::oci::{Descriptor, Layout};
use kbake_common::reference::Reference;
use kbake_common::reject;

use super::needs::{NeededBy, NeededImage, program};
use super::request::Cluster;
use crate::context::Context;
use crate::image_archive::{Archive, untagged, whole_name};

/// A container image that the node has preloaded, or that an archive holds.
#[derive(Clone)]
pub(super) struct AvailableImage {
    pub(super) name: Reference,
    /// What the runtime calls it once it is imported.
    pub(super) imported_as: String,
    digest: Option<Digest>,
    pub(super) place: Storage,
}

#[derive(Clone)]
pub(super) enum Storage {
    Preloaded,
    Layout(Layout, Box<Descriptor>),
    /// An archive that the runtime imports as it is.
    Tar(PathBuf),
}

/// Lists the node's preloaded images, followed by those in the cluster's archives.
pub(super) async fn list(
    context: &Context,
    cluster: &Cluster,
    image: &Image,
) -> Result<Vec<AvailableImage>> {
    let mut sources = Vec::new();
    for name in &image.preloaded_images {
        let (imported_as, place) = (name.clone(), Storage::Preloaded);
        sources.push(AvailableImage { name: name.parse()?, imported_as, digest: None, place });
    }
    for path in &cluster.images {
        let found = if path.is_dir() { in_layout(path) } else { in_tar(context, path).await };
        let context = || format!("cannot take container images from {}", path.display());
        sources.extend(found.with_context(context).invalid()?);
    }
    Ok(sources)
}

fn in_layout(folder: &Path) -> Result<Vec<AvailableImage>> {
    let layout = Layout::open(folder)?;
    let source = |entry: Descriptor| {
        let (name, digest) = (entry.name()?, Some(entry.digest));
        let place = Storage::Layout(layout.clone(), entry.into());
        Some(AvailableImage { imported_as: whole_name(&name), name, digest, place })
    };
    Ok(layout.images()?.into_iter().filter_map(source).collect())
}

async fn in_tar(context: &Context, path: &Path) -> Result<Vec<AvailableImage>> {
    if !path.exists() {
        reject!("there is no such file or folder"; "name an OCI layout or an archive of images");
    }
    let archive = Archive::of_path(context, path.to_owned()).await?;
    let mut sources = Vec::new();
    for image in &archive.images {
        let (imported_as, place) =
            (image.names[0].clone(), Storage::Tar(context.cache().path(&archive.blob)));
        sources.push(AvailableImage {
            name: imported_as.parse()?,
            imported_as,
            digest: image.digest,
            place,
        });
    }
    Ok(sources)
}

/// How well an available image matches a needed one, from the worst to the best.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Match {
    Hyperkube,
    /// It has another name. The number says how many characters at the end of the two names are
    /// equal.
    Renamed(usize),
    Exact,
}

/// The image that matches `need` best, or the first of them if several match equally well.
pub(super) fn choose<'a>(
    need: &NeededImage,
    sources: &'a [AvailableImage],
    cluster: &Cluster,
) -> Option<&'a AvailableImage> {
    let fits = sources.iter().filter_map(|source| Some((fit(need, source, cluster)?, source)));
    fits.rev().max_by(|(a, _), (b, _)| a.cmp(b)).map(|(_, source)| source)
}

fn fit(need: &NeededImage, source: &AvailableImage, cluster: &Cluster) -> Option<Match> {
    let (wanted, found) = (&need.name, &source.name);
    let is_preloaded = matches!(source.place, Storage::Preloaded);
    // Only the exact name that the runtime gives the image counts as an exact match.
    if whole_name(wanted) == source.imported_as {
        return Some(Match::Exact);
    }
    let is_same_version = match wanted.digest() {
        Some(digest) => source.digest == Some(digest),
        None => found.tag().unwrap_or(&found.version()) == wanted.version(),
    };
    let renamed = Match::Renamed(common_ending(&untagged(wanted), &untagged(found)));
    match need.user {
        _ if !is_same_version => None,
        // Accept kubeadm's images from any repository, since users point kubeadm at their own.
        NeededBy::Kubeadm if program(wanted) == program(found) => Some(renamed),
        NeededBy::Kubeadm => {
            let is_hyperkube = program(found).split('-').next() == Some("hyperkube");
            (is_hyperkube && program(wanted).starts_with("kube-")).then_some(Match::Hyperkube)
        }
        // Do not rename a preloaded image for an addon: on a real node, it would not have the
        // addon's name.
        _ if is_preloaded => None,
        _ if wanted.digest().is_some() || untagged(wanted) == untagged(found) => Some(renamed),
        _ => (cluster.is_mirror_of)(wanted, found).then_some(renamed),
    }
}

fn common_ending(a: &str, b: &str) -> usize {
    a.bytes().rev().zip(b.bytes().rev()).take_while(|(a, b)| a == b).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The image that is chosen for `name`. Each archived image's digest is the digest of its name.
    fn chosen(
        user: &NeededBy,
        name: &str,
        preloaded: &[&str],
        archived: &[&str],
    ) -> Option<String> {
        let source = |name: &&str, digest, place| {
            let name: Reference = name.parse().unwrap();
            AvailableImage { imported_as: whole_name(&name), name, digest, place }
        };
        let mut sources =
            Vec::from_iter(preloaded.iter().map(|it| source(it, None, Storage::Preloaded)));
        let in_tar = |name| source(name, Some(Digest::of(name)), Storage::Tar(PathBuf::new()));
        sources.extend(archived.iter().map(in_tar));
        let is_mirror_of =
            |name: &Reference, source: &Reference| name.repository().ends_with(source.repository());
        let need = NeededImage { name: name.parse().unwrap(), user: user.clone() };
        let cluster = Cluster { is_mirror_of, ..Cluster::default() };
        choose(&need, &sources, &cluster).map(|source| source.name.to_string())
    }

    #[test]
    fn an_addon_takes_its_own_name_or_the_image_that_a_mirror_gives_that_name() {
        let addon = &NeededBy::Addon("a".into());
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
            let found = chosen(&NeededBy::Kubeadm, name, &preloaded, &archived);
            assert_eq!(found.as_deref(), expected, "{name}");
        }
    }
}
