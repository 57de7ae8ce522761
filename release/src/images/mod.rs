//! Copies images between registries and OCI layouts, byte for byte, so that digests are kept.

mod attachments;
mod copier;
mod download;
mod location;
mod manifest_tree;
mod mirror;
mod plan;
mod platforms;
mod read_back;
mod referrers;
mod route;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use kbake_common::digest::Digest;
use kbake_common::fail;
use kbake_common::oci::{Descriptor, Document, Layout, Platform};
use kbake_common::reference::Reference;

use self::copier::Copier;
use self::location::Location;
pub use self::route::{MirrorOptions, Mirrored, Route, State};
use crate::registry::{Intent, PullThrough, Registries};

impl Registries {
    fn location(&self, name: &Reference, intent: Intent) -> Location {
        Location::Registry(self.repository(name, intent))
    }

    /// Where to read the source `name`: its pull-through cache, or else its own registry.
    fn source(&self, name: &Reference) -> Result<Location> {
        Ok(self.location(&PullThrough::locate(&self.pull_through, name)?, Intent::Pull))
    }

    /// Like [`Self::digest_of`], but it asks the pull-through cache of `name`, if there is one.
    pub async fn digest_of_source(&self, name: &Reference) -> Result<Option<Digest>> {
        self.digest_of(&PullThrough::locate(&self.pull_through, name)?).await
    }

    /// The digest that `name` has now, if it is there.
    pub async fn digest_of(&self, name: &Reference) -> Result<Option<Digest>> {
        let found = self.location(name, Intent::Pull).resolve(name).await;
        found.with_context(|| format!("cannot look up {name}"))
    }

    /// The configuration of each platform of the image `name`, or `None` if there is no such image.
    pub async fn configurations(&self, name: &Reference) -> Result<Option<Vec<Vec<u8>>>> {
        let Some(digest) = self.digest_of(name).await? else { return Ok(None) };
        let location = self.location(name, Intent::Pull);
        let read_all = async {
            let mut configurations = Vec::new();
            for part in location.load(digest).await?.with_descendants() {
                if let Document::Manifest(manifest) = &part.document {
                    configurations
                        .push(location.read_small_blob(&self.transfers, &manifest.config).await?);
                }
            }
            anyhow::Ok(Some(configurations))
        };
        read_all.await.with_context(|| format!("cannot read {name}"))
    }

    /// Adds `reference`, for Linux on `architecture` alone, to `layout` under its own name.
    ///
    /// Blobs that the layout has are not fetched again. If `reference` pins an index by its
    /// digest, the index is kept so that the digest holds, without its other platforms.
    pub async fn pull(
        &self,
        reference: &Reference,
        architecture: &str,
        layout: &Layout,
    ) -> Result<Descriptor> {
        let pull = async {
            let source = self.source(reference)?;
            let root = source.read_named(reference).await?;
            let root = source.load_below(root, Some(architecture)).await?;
            let single = root.first_manifest();
            let image = if reference.digest().is_some() { &root } else { single };

            let target = Location::archive(layout)?;
            let copier =
                Copier::new(&self.transfers, &format!("Pulling {reference}"), [(image, &target)]);
            copier.copy(&source, image, &target, &reference.version()).await?;

            if let Document::Manifest(manifest) = &single.document {
                let config = layout.read(manifest.config.digest)?;
                let Platform { os, architecture: found, .. } =
                    serde_json::from_slice(&config).context("it is not a container image")?;
                if (&*os, &*found) != ("linux", architecture) {
                    ensure!(!os.is_empty(), "it is not a container image");
                    fail!("it is for {os}/{found}"; "name an image for linux/{architecture}");
                }
            }
            layout.set_name(reference, &image.descriptor)?;
            Ok(image.descriptor.clone())
        };
        pull.await.with_context(|| format!("cannot pull {reference}"))
    }

    /// Pushes `image` from `layout` under each of `references`. Shared blobs are sent once.
    ///
    /// It replaces whatever the tags hold, so the caller must check that first.
    pub async fn push(
        &self,
        layout: &Layout,
        image: &Descriptor,
        references: &[Reference],
    ) -> Result<()> {
        self.ensure_repositories(references, false).await?;
        let source = Location::archive(layout)?;
        let image = source.load(image.digest).await?;
        let targets =
            Vec::from_iter(references.iter().map(|name| self.location(name, Intent::Push)));
        let copier = Copier::new(&self.transfers, "Pushing", targets.iter().map(|to| (&image, to)));
        let pushes = references.iter().zip(&targets).map(async |(reference, target)| {
            // A registry whose tags are immutable may refuse even the same image again.
            if self.digest_of(reference).await? == Some(image.descriptor.digest) {
                return Ok(());
            }
            let pushed = copier.copy(&source, &image, target, &reference.version()).await;
            pushed.with_context(|| format!("cannot push {reference}"))
        });
        try_join_all(pushes).await.map(drop)
    }
}
