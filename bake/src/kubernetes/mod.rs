//! A Kubernetes release: finding it, opening it, and what its version asks of a node.

mod contents;
mod elf;
pub(crate) mod eras;
pub(crate) mod official;
mod probe;
pub(crate) mod runtime;
mod source;
mod spec;
pub(crate) mod upstream;
mod version;

use anyhow::{Context, Result};
use kbake_common::error::Advise;
use kbake_common::http::redact;
use kbake_common::image::Architecture;
use kbake_common::reference::Reference;
use kbake_common::reject;

pub(crate) use self::contents::{Contents, Flavour};
pub(crate) use self::elf::check_executable;
pub(crate) use self::source::{Documents, documents};
pub(crate) use self::spec::Spec;
pub(crate) use self::version::Version;
use crate::fetch::Blob;
use crate::workshop::Workshop;

/// A release whose files are in the cache.
pub(crate) struct Release {
    pub(crate) version: Version,
    pub(crate) contents: Contents,
    architecture: Architecture,
    /// The folder of the site that it came from, if it was asked for by version or marker.
    pub(crate) official: Option<url::Url>,
}

/// What is wanted of a release.
pub(crate) struct Order<'a> {
    pub(crate) spec: &'a Spec,
    pub(crate) architecture: Architecture,
    pub(crate) flavour: Flavour,
    /// Refuses a version, and is asked as soon as the version is known.
    pub(crate) accept: &'a (dyn Fn(&Version) -> Result<()> + Sync),
}

impl Release {
    pub(crate) async fn fetch(shop: &Workshop, order: Order<'_>) -> Result<Self> {
        let Order { spec, architecture, flavour, accept } = order;
        spec.foreseen().as_ref().map_or(Ok(()), accept)?;
        let unpack = async |path| {
            Contents::of_tarball(shop, path, flavour)
                .await
                .with_context(|| format!("cannot unpack {spec}"))
        };
        let (contents, version, official) = match spec {
            Spec::Official(name) => {
                let version = official::resolve(shop, name).await?;
                accept(&version)?;
                let (folder, blob) =
                    official::tarball(shop, &version, flavour, architecture).await?;
                (unpack(shop.cache().path(&blob)).await?, Some(version), Some(folder))
            }
            Spec::Url(url) => {
                let blob = official::any_url(shop, url)
                    .await
                    .with_context(|| format!("cannot get {}", redact(url)))?;
                (unpack(shop.cache().path(&blob)).await?, None, None)
            }
            Spec::Tarball(path) => (unpack(path.clone()).await?, None, None),
            Spec::Folder(path) => (Contents::of_folder(shop, path, flavour).await?, None, None),
        };
        if contents.binaries.is_empty() {
            reject!(
                "{spec} has no Kubernetes binaries";
                "give kubernetes-server-linux-{architecture}.tar.gz, the node tarball, or a folder with kubelet in it"
            );
        }
        for (name, blob) in &contents.binaries {
            check_executable(&shop.cache().path(blob), architecture)
                .with_context(|| format!("cannot use {name} of {spec}"))?;
        }
        let version = match version.or_else(|| contents.version.clone()) {
            Some(version) => version,
            None => probe::version(shop, &contents).await?,
        };
        accept(&version)?;
        Ok(Self { version, contents, architecture, official })
    }

    /// The images that this release's kubeadm would pull.
    pub(crate) async fn kubeadm_images(&self, shop: &Workshop) -> Result<Vec<Reference>> {
        let (version, era) = (&self.version, eras::of(&self.version));
        if let Some(images) = &era.kubeadm_images {
            return images.iter().map(|image| self.fill(image)).collect();
        }
        let kubeadm = self.contents.binaries.get("kubeadm");
        let Some(&kubeadm) = kubeadm.filter(|_| era.kubeadm_lists_images) else {
            reject!("Kubernetes {version} has no kubeadm that can list its images"; "name the images one by one");
        };
        listed_images(shop, kubeadm, &version.to_string()).await.hint("name the images one by one")
    }

    /// The pause image that kubeadm names or, where it cannot say, the one of this era.
    pub(crate) async fn pause_image(&self, shop: &Workshop) -> Result<Reference> {
        let named = self.kubeadm_images(shop).await.unwrap_or_default().into_iter().find(is_pause);
        named.map_or_else(|| self.fill(&eras::of(&self.version).pause_image), Ok)
    }

    /// An image of kubernetes.toml, for this release.
    fn fill(&self, image: &str) -> Result<Reference> {
        let tag = self.version.to_string().replace('+', "_");
        image.replace("{arch}", self.architecture.as_str()).replace("{version}", &tag).parse()
    }
}

/// The images that the program `kubeadm` lists for `version`.
pub(crate) async fn listed_images(
    shop: &Workshop,
    kubeadm: Blob,
    version: &str,
) -> Result<Vec<Reference>> {
    let flag = format!("--kubernetes-version={version}");
    let output = probe::run(shop, kubeadm, &["kubeadm", "config", "images", "list", &flag]).await?;
    // Its warnings have spaces, so are no references.
    Ok(output.lines().filter_map(|line| line.parse().ok()).collect())
}

pub(crate) fn is_pause(image: &Reference) -> bool {
    image.repository().rsplit('/').next().is_some_and(|name| name.starts_with("pause"))
}
