//! Container images that a node holds from the start, so that it needs no registry for them.

mod bolt;
mod content;
mod files;
mod layer;
mod pull;
mod records;
mod snapshots;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::reference::Reference;
use kbake_common::reject;

pub(crate) use self::files::{UNPACKED_LAYERS, read, store};
pub use self::pull::Pull;
use self::pull::Remote;
use crate::context::Context;
use crate::image_archive::Archive;
use crate::kubernetes::{Release, is_pause};
use crate::lock::Lock;
use crate::recipe::{Engine, Recipe};
use crate::setting_names::PRELOAD;

/// One thing that the user wants preloaded.
#[derive(Clone)]
pub(crate) enum PreloadSource {
    Kubeadm,
    Reference(Reference),
    Archive(PathBuf),
}

impl PreloadSource {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        // A mistyped file name is also a valid image reference, and must not be looked up on Docker
        // Hub.
        let endings = ["/", ".tar", ".tgz", ".tar.gz", ".txt", ".yaml", ".yml"];
        let is_path = text.starts_with(['.', '/']) || endings.iter().any(|it| text.ends_with(it));
        match text {
            "kubeadm" => Ok(Self::Kubeadm),
            _ if Path::new(text).is_file() || Path::new(text).join("oci-layout").exists() => {
                Ok(Self::Archive(text.into()))
            }
            _ if is_path => {
                reject!("{PRELOAD} {text} is not an archive or an OCI layout"; "check the path")
            }
            _ => text
                .parse()
                .map(Self::Reference)
                .with_context(|| format!("{PRELOAD} is wrong"))
                .invalid(),
        }
    }
}

/// The images of one bake.
pub(crate) struct Preload {
    /// The images that are already in local archives.
    pub(crate) archives: Vec<Archive>,
    remotes: Vec<Remote>,
    pub(crate) pulls: Vec<Pull>,
    /// Pairs of an image and an additional name for it.
    aliases: Vec<(Reference, Reference)>,
    engine: Engine,
}

impl Preload {
    /// Plans to preload the release's own images and `sources`. `pause` replaces kubeadm's pause
    /// image.
    pub(crate) async fn plan(
        context: &Context,
        release: &Release,
        sources: &[PreloadSource],
        pause: &Reference,
        recipe: &Recipe,
        lock: Option<&Lock>,
    ) -> Result<Self> {
        let (architecture, engine) = (recipe.architecture, recipe.runtime.engine);
        let (mut archives, mut references) = (Vec::new(), Vec::new());
        for (name, &blob) in &release.contents.images {
            let archive = Archive::of_blob(context, blob)
                .await
                .with_context(|| format!("cannot use {name} of the release"))?;
            archives.push(archive.also_without(architecture));
        }
        for source in sources {
            match source {
                PreloadSource::Reference(reference) => references.push(reference.clone()),
                PreloadSource::Kubeadm => {
                    let listed = release.kubeadm_images(context).await?.into_iter();
                    references.extend(
                        listed.map(|image| if is_pause(&image) { pause.clone() } else { image }),
                    );
                }
                PreloadSource::Archive(path) => {
                    let archive = Archive::of_path(context, path.clone()).await;
                    archives.push(
                        archive.with_context(|| format!("cannot preload {}", path.display()))?,
                    );
                }
            }
        }
        // Docker cannot load an image under a name that has no tag.
        let mut references =
            Vec::from_iter(references.into_iter().map(Reference::with_default_tag));
        if let Some(bare) =
            references.iter().find(|it| engine == Engine::Docker && it.tag().is_none())
        {
            reject!("Docker cannot load {bare}, which has no tag"; "write it as NAME:TAG@DIGEST, and use it by its tag");
        }
        references.sort();
        references.dedup();
        references.retain(|reference| !archives.iter().any(|archive| archive.has(reference)));
        if engine == Engine::Docker {
            archives.iter_mut().for_each(Archive::keep_only_tags);
        }
        if let Some(lock) = lock {
            lock.check_pulls(&references)?;
            lock.check_images(&archives, references.len())?;
        }
        let mut remotes = Vec::new();
        for reference in references {
            remotes.push(Remote::plan(context, reference, architecture, lock).await?);
        }
        let pulls = remotes.iter().filter_map(Remote::pull).collect();
        Ok(Self { archives, remotes, pulls, aliases: Vec::new(), engine })
    }

    pub(crate) fn with_aliases(
        mut self,
        aliases: &[(Reference, Reference)],
        lock: Option<&Lock>,
    ) -> Result<Self> {
        self.aliases = aliases.to_vec();
        // Docker cannot find a loaded image by digest, so an alias with a digest would be useless.
        self.aliases.retain(|(_, alias)| self.engine != Engine::Docker || alias.digest().is_none());
        self.aliases.sort();
        self.aliases.dedup();
        if let Some(lock) = lock {
            lock.check_aliases(self.aliases.iter().map(|(_, alias)| alias))?;
        }
        Ok(self)
    }

    /// What will be preloaded, as far as that is known before the pulls.
    pub(crate) fn names(&self) -> Vec<String> {
        let remote = self.remotes.iter().map(|remote| remote.name.to_string());
        let aliases = self.aliases.iter().map(|(_, alias)| alias.to_string());
        self.archives.iter().flat_map(Archive::names).chain(remote).chain(aliases).collect()
    }

    /// All the images, and the digest of each that came from a registry. The caller must have done
    /// [`Self::pulls`].
    pub(crate) async fn gather(
        &self,
        context: &Context,
    ) -> Result<(Vec<Archive>, BTreeMap<Reference, Digest>)> {
        let (mut archives, mut digests) = (self.archives.clone(), BTreeMap::new());
        for remote in &self.remotes {
            let (mut archive, digest) = remote.archive(context).await?;
            if self.engine == Engine::Docker {
                archive.keep_only_tags();
            }
            archives.push(archive);
            digests.insert(remote.name.clone(), digest);
        }
        for (name, alias) in &self.aliases {
            archives.iter_mut().for_each(|archive| archive.add_alias(name, alias));
        }
        Ok((archives, digests))
    }
}
