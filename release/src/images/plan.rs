//! Looks at both ends of one route, and decides what must be copied.

use anyhow::{Context, Result};
use kbake_common::digest::Digest;
use kbake_common::fail;

use super::copier::{Delivery, Target};
use super::platforms;
use super::referrers::Referrers;
use super::route::{Mirror, Route, Selection, State};
use super::source::{Image, Source};
use crate::registry::{Intent, Registries};
use crate::setting_names::PLATFORM;

const UNREADABLE: &str = "cannot read the source";

pub(super) struct Plan {
    pub(super) source: Source,
    pub(super) target: Target,
    /// That which the copy has, or is to have.
    pub(super) digest: Digest,
    /// How the destination stands now.
    pub(super) state: State,
    /// In their order. A dry run may leave them out.
    pub(super) copies: Vec<Delivery>,
}

pub(super) struct Planner<'a> {
    registries: &'a Registries,
    route: &'a Route,
    dry_run: bool,
    source: Source,
    target: Target,
}

impl<'a> Planner<'a> {
    pub(super) fn new(registries: &'a Registries, route: &'a Route, how: &Mirror) -> Self {
        let source = match &how.from_archive {
            Some(layout) => Source::Layout(layout.clone()),
            None => Source::Registry(registries.repository(&route.source, Intent::Pull)),
        };
        let intent = if how.dry_run { Intent::Pull } else { Intent::Push };
        let target = match &how.to_archive {
            Some(layout) => Target::Layout(layout.clone()),
            None => Target::Registry(registries.repository(&route.destination, intent)),
        };
        Self { registries, route, dry_run: how.dry_run, source, target }
    }

    /// `owns_tag` says that no other route of the run wants the destination's tag.
    pub(super) async fn plan(self, owns_tag: bool, selection: &Selection) -> Result<Plan> {
        let (transfers, to) = (&self.registries.transfers, &self.route.destination);
        let found = self.look(&to.version()).await?;
        let needs_manifests = selection.referrers || !selection.platforms.is_empty();
        if !needs_manifests && let Some(digest) = self.digest_if_enough(found).await? {
            return self.conclude(digest, found, false, Vec::new()).await;
        }

        let image = self.load(selection).await?;
        let (digest, mut copies) = (image.descriptor.digest, Vec::new());
        if selection.referrers {
            let referrers = Referrers::new(transfers, self.route, &self.source, &self.target);
            copies = referrers.lacking(&image).await.context("cannot list what refers to it")?;
        }
        if found != Some(digest) || !self.target.holds(transfers, &image).await? {
            let version = self.version_to_write(owns_tag).await?;
            copies.insert(0, Delivery { image, version, name: to.clone() });
        }
        self.conclude(digest, found, !copies.is_empty(), copies).await
    }

    /// What `version` stands for at the destination.
    async fn look(&self, version: &str) -> Result<Option<Digest>> {
        let to = &self.route.destination;
        match &self.target {
            Target::Layout(layout) => Ok(layout.find(to)?.map(|entry| entry.digest)),
            Target::Registry(repository) => {
                let found = self.registries.transfers.retry(|| repository.resolve(version)).await;
                found.with_context(|| format!("cannot look into {}", to.registry()))
            }
        }
    }

    /// The source's digest, if no more need be known. Docker Hub counts each manifest as a pull.
    async fn digest_if_enough(&self, found: Option<Digest>) -> Result<Option<Digest>> {
        let from = &self.route.source;
        // Only its blobs tell whether a layout has an image whole.
        if found.is_some() && matches!(self.target, Target::Layout(_)) {
            return Ok(None);
        }
        if found.is_some() && found == from.digest() {
            return Ok(found);
        }
        let Source::Registry(repository) = &self.source else { return Ok(None) };
        if found.is_none() && !self.dry_run {
            return Ok(None);
        }
        let version = from.version();
        let digest = self.registries.transfers.retry(|| repository.resolve(&version)).await;
        Ok(digest.context(UNREADABLE)?.filter(|&digest| self.dry_run || found == Some(digest)))
    }

    async fn load(&self, selection: &Selection) -> Result<Image> {
        let (transfers, Route { source: from, destination: to }) =
            (&self.registries.transfers, self.route);
        let root = self.source.read_root(transfers, from).await.context(UNREADABLE)?;
        let whole = Digest::of(&root);
        let root = platforms::narrow(root, &selection.platforms)?;
        let image = self.source.load_tree(transfers, root, None).await.context(UNREADABLE)?;
        if image.descriptor.digest == whole {
            return Ok(image);
        }
        if to.digest().is_some() {
            fail!("it is pinned by the digest of its index, which {PLATFORM} would change";
                "name it by its tag alone, or copy it in a run without {PLATFORM}");
        }
        if selection.referrers {
            transfers.progress().warn(&format!(
                "{PLATFORM} gives {to} another digest, so no signature of the whole index holds for it"
            ));
        }
        Ok(image)
    }

    /// Registries clear out what has no tag, so a pinned image takes its own if that is free.
    async fn version_to_write(&self, owns_tag: bool) -> Result<String> {
        let to = &self.route.destination;
        match to.tag().filter(|_| owns_tag && to.digest().is_some()) {
            Some(tag) if self.look(tag).await?.is_none() => Ok(tag.to_owned()),
            _ => Ok(to.version()),
        }
    }

    async fn conclude(
        self,
        digest: Digest,
        found: Option<Digest>,
        lacks_parts: bool,
        copies: Vec<Delivery>,
    ) -> Result<Plan> {
        let state = match found {
            Some(found) if found != digest => State::Outdated,
            Some(_) if !lacks_parts => State::Present,
            _ => State::Missing,
        };
        if state == State::Outdated && matches!(self.target, Target::Registry(_)) {
            self.registries.check_movable(&self.route.destination).await?;
        }
        Ok(Plan { source: self.source, target: self.target, digest, state, copies })
    }
}
