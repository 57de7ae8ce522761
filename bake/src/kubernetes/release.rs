//! Gets a release into the cache, wherever it is from, and asks it for its container images.

use anyhow::{Context as _, Result};
use futures_util::future::BoxFuture;
use kbake_common::architecture::Architecture;
use kbake_common::error::Advise;
use kbake_common::http::redact;
use kbake_common::reference::Reference;
use kbake_common::reject;

use super::{
    Contents, ProgramSet, Spec, Version, check_executable, official, probe, version_rules,
};
use crate::cache::Blob;
use crate::context::Context;

/// A release whose files are in the cache.
pub(crate) struct Release {
    pub(crate) version: Version,
    pub(crate) contents: Contents,
    architecture: Architecture,
    /// The folder of the site that it came from, if it was asked for by version or marker.
    pub(crate) official: Option<url::Url>,
}

/// Which release to fetch, and which of its programs.
pub(crate) struct ReleaseRequest<'a> {
    pub(crate) spec: &'a Spec,
    pub(crate) architecture: Architecture,
    pub(crate) program_set: ProgramSet,
    /// Returns an error for an unsupported version. It is called as soon as the version is known.
    pub(crate) accept: &'a (dyn Fn(&Version) -> Result<()> + Sync),
    /// Other work to do while a tarball is unpacked. It is not run if nothing needs unpacking.
    pub(crate) while_unpacking: BoxFuture<'a, ()>,
}

impl<'a> ReleaseRequest<'a> {
    /// A request that accepts every version, and has no other work to do meanwhile.
    pub(crate) fn new(spec: &'a Spec, architecture: Architecture, program_set: ProgramSet) -> Self {
        let while_unpacking = Box::pin(async {});
        Self { spec, architecture, program_set, accept: &|_| Ok(()), while_unpacking }
    }
}

impl Release {
    pub(crate) async fn fetch(context: &Context, request: ReleaseRequest<'_>) -> Result<Self> {
        let ReleaseRequest { spec, architecture, program_set, accept, while_unpacking } = request;
        spec.foreseen().as_ref().map_or(Ok(()), accept)?;
        let unpack = async |path| {
            Contents::of_tarball(context, path, program_set, while_unpacking)
                .await
                .with_context(|| format!("cannot unpack {spec}"))
        };
        let (contents, version, official) = match spec {
            Spec::Official(name) => {
                let version = official::resolve(context, name).await?;
                accept(&version)?;
                let (folder, blob) =
                    official::tarball(context, &version, program_set, architecture).await?;
                (unpack(context.cache().path(&blob)).await?, Some(version), Some(folder))
            }
            Spec::Url(url) => {
                let blob = official::any_url(context, url)
                    .await
                    .with_context(|| format!("cannot get {}", redact(url)))?;
                (unpack(context.cache().path(&blob)).await?, None, None)
            }
            Spec::Tarball(path) => (unpack(path.clone()).await?, None, None),
            Spec::Folder(path) => {
                (Contents::of_folder(context, path, program_set).await?, None, None)
            }
        };
        if contents.binaries.is_empty() {
            reject!(
                "{spec} has no Kubernetes binaries";
                "give kubernetes-server-linux-{architecture}.tar.gz, the node tarball, or a folder with kubelet in it"
            );
        }
        for (name, blob) in &contents.binaries {
            check_executable(&context.cache().path(blob), architecture)
                .with_context(|| format!("cannot use {name} of {spec}"))?;
        }
        let version = match version.or_else(|| contents.version.clone()) {
            Some(version) => version,
            None => probe::version(context, &contents).await?,
        };
        accept(&version)?;
        Ok(Self { version, contents, architecture, official })
    }

    /// The images that this release's kubeadm would pull.
    pub(crate) async fn kubeadm_images(&self, context: &Context) -> Result<Vec<Reference>> {
        let (version, rules) = (&self.version, version_rules::of(&self.version));
        if let Some(images) = &rules.kubeadm_images {
            return images.iter().map(|image| self.image(image)).collect();
        }
        let kubeadm = self.contents.binaries.get("kubeadm");
        let Some(&kubeadm) = kubeadm.filter(|_| rules.kubeadm_lists_images) else {
            reject!("Kubernetes {version} has no kubeadm that can list its images"; "name the images one by one");
        };
        listed_images(context, kubeadm, &version.to_string())
            .await
            .hint("name the images one by one")
    }

    /// The pause image that kubeadm lists, or else the one in kubernetes.toml for this version.
    pub(crate) async fn pause_image(&self, context: &Context) -> Result<Reference> {
        let named =
            self.kubeadm_images(context).await.unwrap_or_default().into_iter().find(is_pause);
        named.map_or_else(|| self.image(&version_rules::of(&self.version).pause_image), Ok)
    }

    fn image(&self, name: &str) -> Result<Reference> {
        version_rules::image(name, &self.version, self.architecture)
    }
}

/// The images that the program `kubeadm` lists for `version`.
pub(crate) async fn listed_images(
    context: &Context,
    kubeadm: Blob,
    version: &str,
) -> Result<Vec<Reference>> {
    let flag = format!("--kubernetes-version={version}");
    let output =
        probe::run(context, kubeadm, &["kubeadm", "config", "images", "list", &flag]).await?;
    // kubeadm's warnings contain spaces, so they do not parse as references and are skipped.
    Ok(output.lines().filter_map(|line| line.parse().ok()).collect())
}

pub(crate) fn is_pause(image: &Reference) -> bool {
    image.repository().rsplit('/').next().is_some_and(|name| name.starts_with("pause"))
}
