//! Looks at both ends of one route, and decides what must be copied.

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::fail;
use kbake_common::oci::Document;
use kbake_common::reference::Reference;

use super::copier::{Delivery, is_complete};
use super::location::Location;
use super::manifest_tree::ManifestTree;
use super::platforms;
use super::referrers::{self, Referrers};
use super::route::{MirrorOptions, Route, State};
use crate::registry::Registries;
use crate::setting_names::{FORCE, KEEP, PLATFORM};

const UNREADABLE: &str = "cannot read the source";

/// What one route needs.
pub(super) struct Plan {
    /// The digest of the copy, if it is known.
    pub(super) digest: Option<Digest>,
    /// The state of the destination before anything is copied.
    pub(super) state: State,
    /// What to send, in order. A dry run may leave this empty.
    pub(super) deliveries: Vec<Delivery>,
}

pub(super) struct Planner<'a> {
    pub(super) registries: &'a Registries,
    pub(super) route: &'a Route,
    pub(super) options: &'a MirrorOptions,
    pub(super) source: Location,
    pub(super) target: Location,
}

impl Planner<'_> {
    /// `owns_tag` says that no other route of the run wants the destination's tag.
    pub(super) async fn plan(&self, owns_tag: bool) -> Result<Plan> {
        let (transfers, destination) = (&self.registries.transfers, &self.route.destination);
        let found = self.resolve_in_target(destination).await?;
        if self.route.is_in_place() && self.source.is_registry() && self.target.is_registry() {
            return self.plan_without_source(found);
        }

        let mut deliveries = Vec::new();
        let digest = if let Some(digest) = self.digest_without_pulling(found).await? {
            if self.options.referrers && found == Some(digest) {
                // The copy has the same manifests, and reading them there costs no pull upstream.
                let image = self.target.load(digest).await;
                deliveries =
                    self.missing_referrers(&image.context("cannot read the copy")?).await?;
            }
            digest
        } else {
            let image = self.load_source().await?;
            let digest = image.descriptor.digest;
            if self.options.referrers {
                deliveries = self.missing_referrers(&image).await?;
            }
            if found != Some(digest) || !is_complete(transfers, &self.target, &image).await? {
                let version = self.version_to_write(owns_tag).await?;
                deliveries.insert(0, Delivery { image, version, name: destination.clone() });
            }
            digest
        };

        let state = match found {
            Some(old) if old != digest => {
                self.check_replaceable(old).await.map(|()| State::Outdated)?
            }
            Some(_) if deliveries.is_empty() => State::Present,
            _ => State::Missing,
        };
        Ok(Plan { digest: Some(digest), state, deliveries })
    }

    /// Plans for a reference that already names the mirror, which can only be looked for.
    fn plan_without_source(&self, found: Option<Digest>) -> Result<Plan> {
        if found.is_none() && !self.options.dry_run {
            fail!("the registry lacks it, and its name does not say where to copy it from";
                "mirror the manifests as they were before `kbake addons` changed them, or name it in {KEEP} if you push it yourself");
        }
        let state = if found.is_some() { State::Present } else { State::Missing };
        Ok(Plan { digest: found, state, deliveries: Vec::new() })
    }

    async fn resolve_in_target(&self, name: &Reference) -> Result<Option<Digest>> {
        let found = self.target.resolve(name).await;
        found.with_context(|| format!("cannot look into {}", name.registry()))
    }

    /// The source's digest, if the plan needs none of its manifests: the copy is current, or this is
    /// a dry run. Docker Hub counts each manifest that is read as a pull.
    async fn digest_without_pulling(&self, found: Option<Digest>) -> Result<Option<Digest>> {
        let MirrorOptions { platforms, dry_run, .. } = self.options;
        // Only its blobs tell whether an archive has an image whole.
        let must_check_blobs = found.is_some() && !self.target.is_registry();
        if !platforms.is_empty() || must_check_blobs || found.is_none() && !dry_run {
            return Ok(None);
        }
        if found.is_some() && found == self.route.source.digest() {
            return Ok(found);
        }
        if !self.source.is_registry() {
            return Ok(None);
        }
        let digest = self.source.resolve(&self.route.source).await;
        Ok(digest.context(UNREADABLE)?.filter(|&digest| *dry_run || found == Some(digest)))
    }

    /// Reads the source's manifests, narrowed to the chosen platforms.
    async fn load_source(&self) -> Result<ManifestTree> {
        let destination = &self.route.destination;
        let root = self.source.read_named(&self.route.source).await.context(UNREADABLE)?;
        let original_digest = Digest::of(&root);
        let root = platforms::narrow(root, &self.options.platforms)?;
        let image = self.source.load_below(root, None).await.context(UNREADABLE)?;
        if image.descriptor.digest == original_digest {
            return Ok(image);
        }
        if destination.digest().is_some() {
            fail!("it is pinned by the digest of its index, which {PLATFORM} would change";
                "name it by its tag alone, or copy it in a run without {PLATFORM}");
        }
        if self.options.referrers && self.referrers().exist_for(original_digest).await? {
            self.registries.transfers.progress().warn(&format!(
                "{PLATFORM} gives {destination} another digest, so no signature of the whole index holds for it"
            ));
        }
        Ok(image)
    }

    fn referrers(&self) -> Referrers<'_> {
        let Self { registries, route, source, target, .. } = self;
        let transfers = &registries.transfers;
        Referrers { transfers, route, source, target, force: self.options.force }
    }

    async fn missing_referrers(&self, image: &ManifestTree) -> Result<Vec<Delivery>> {
        let missing = self.referrers().missing(image).await;
        missing
            .context("cannot list its signatures and other referrers")
            .hint(referrers::how_to_skip())
    }

    /// Registries delete untagged images, so one that is pinned by digest takes its tag if that is free.
    async fn version_to_write(&self, owns_tag: bool) -> Result<String> {
        let destination = &self.route.destination;
        if let Some(tag) = destination.tag().filter(|_| owns_tag && destination.digest().is_some())
            && self.resolve_in_target(&destination.with_only_tag(tag)).await?.is_none()
        {
            return Ok(tag.to_owned());
        }
        Ok(destination.version())
    }

    /// Fails unless the destination's tag may move away from the image `old`.
    async fn check_replaceable(&self, old: Digest) -> Result<()> {
        // An archive keeps each image under its source's own name, so nobody else can have put it there.
        if !self.target.is_registry() {
            return Ok(());
        }
        let destination = &self.route.destination;
        self.registries.check_movable(destination).await?;
        if !self.options.force && !self.came_from_source(old).await? {
            fail!("{destination} already holds {old}, which the source does not have, so it may be someone else's image";
                "{FORCE} replaces it");
        }
        Ok(())
    }

    /// Whether the target's image `old` is an earlier copy. The source then still knows its digest.
    async fn came_from_source(&self, old: Digest) -> Result<bool> {
        if self.source.has_manifest(old).await.context(UNREADABLE)? {
            return Ok(true);
        }
        // A copy of only some platforms has an index of its own, which lists the source's images.
        let bytes = self.target.read(old).await?;
        let Ok(Document::Index(index)) = Document::parse(&bytes) else { return Ok(false) };
        let lookups = index.manifests.iter().map(|entry| self.source.has_manifest(entry.digest));
        let known = try_join_all(lookups).await.context(UNREADABLE)?;
        Ok(!known.is_empty() && !known.contains(&false))
    }
}
