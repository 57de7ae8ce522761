//! Copies images between registries and OCI layouts, byte for byte, so that digests are kept.

mod copier;
mod download;
mod lookup;
mod mirror;
mod plan;
mod platforms;
mod referrers;
mod route;
mod source;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use kbake_common::fail;
use kbake_common::oci::{Descriptor, Document, Layout, Platform};
use kbake_common::reference::Reference;

use self::copier::{Copier, Target};
pub use self::route::{Mirror, Mirrored, Route, Selection, State};
use self::source::Source;
use crate::registry::{Intent, Registries};

impl Registries {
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
            let source = Source::Registry(self.repository(reference, Intent::Pull));
            let root = source.load(&self.transfers, reference, Some(architecture)).await?;
            let single = root.first_manifest();
            let image = if reference.digest().is_some() { &root } else { single };

            let target = Target::Layout(layout.clone());
            let copier =
                Copier::new(&self.transfers, &format!("Pulling {reference}"), [(image, &target)]);
            copier.copy(&source, image, &target, &reference.version()).await?;

            if let Document::Manifest(manifest) = &single.document {
                let config = layout.read(manifest.config.digest)?;
                let Platform { os, architecture: found, .. } =
                    serde_json::from_slice(&config).context("it is not a container image")?;
                if (&*os, &*found) != ("linux", architecture) {
                    fail!("it is for {os}/{found}"; "name an image for linux/{architecture}");
                }
            }
            layout.set_name(reference, &image.descriptor)?;
            Ok(image.descriptor.clone())
        };
        pull.await.with_context(|| format!("cannot pull {reference}"))
    }

    /// Pushes `image` from `layout` under each of `references`. Shared blobs are sent once.
    pub async fn push(
        &self,
        layout: &Layout,
        image: &Descriptor,
        references: &[Reference],
    ) -> Result<()> {
        self.prepare(references, false).await?;
        let source = Source::Layout(layout.clone());
        let image = source.load_entry(&self.transfers, image, None).await?;
        let targets = Vec::from_iter(
            references.iter().map(|name| Target::Registry(self.repository(name, Intent::Push))),
        );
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
