//! What the jobs of one run share: `kbake.toml`, the clients, and the limit on parallel bakes.

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use futures_util::future::{join_all, try_join_all};
use kbake_common::digest::Digest;
use kbake_common::error::Report;
use kbake_common::task::cores;
use kbake_common::transfers::Transfers;
use kbake_release::signing::SigningKey;
use kbake_release::{Item, MirrorOptions, Mirrored, OpenStore, Registries, Route, Sent, Upload};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::config::Config;
use super::target::{TargetKind, Targets, open_targets};
use crate::options::release::RunOptions;
use crate::printer::Printer;

/// One bake or boot may run for this many cores. It uses only two, but it also takes 3 GiB of
/// memory, which a machine is assumed to have for every four cores.
const CORES_FOR_A_BAKE: usize = 4;

pub(crate) struct Context {
    pub(crate) config: Config,
    pub(super) printer: Printer,
    pub(super) transfers: Transfers,
    pub(super) registries: Registries,
    /// Every cloud that kbake knows.
    pub(super) target_kinds: &'static [TargetKind],
    /// The clouds that `kbake.toml` has a table for.
    pub(super) targets: Targets,
    /// The destinations. The list is empty until [`Context::open_stores`] has run.
    pub(super) stores: Vec<OpenStore>,
    /// The key that `finish` signs with. It is `None` until the plan has opened it.
    pub(super) signing_key: Option<SigningKey>,
    pub(super) rollback: bool,
    pub(super) force: bool,
    turns: Semaphore,
}

impl Context {
    /// Sets up the clients, without contacting any server.
    pub(crate) fn new(
        config: Config,
        target_kinds: &'static [TargetKind],
        options: &RunOptions,
        printer: &Printer,
    ) -> Result<Self> {
        let targets = open_targets(&config, target_kinds, printer)?;
        let transfers = config.top.access.transfers(printer);
        let access = config.top.access.access(config.top.create_repositories);
        Ok(Self {
            config,
            printer: printer.clone(),
            registries: Registries::new(&transfers, access)?,
            transfers,
            target_kinds,
            targets,
            stores: Vec::new(),
            signing_key: None,
            rollback: options.rollback,
            force: options.force,
            turns: Semaphore::new((cores() / CORES_FOR_A_BAKE).max(1)),
        })
    }

    pub(super) async fn open_stores(&mut self, dry_run: bool) -> Result<()> {
        let destinations = self.config.upload.destination.iter();
        let stores = destinations.map(|it| OpenStore::open(&self.transfers, it, dry_run));
        self.stores = try_join_all(stores).await?;
        Ok(())
    }

    /// Waits until this machine has capacity for another bake or boot. Other jobs' transfers go on
    /// meanwhile.
    pub(super) async fn turn(&self) -> Result<SemaphorePermit<'_>> {
        Ok(self.turns.acquire().await?)
    }

    /// Uploads `paths` into `folder` at every destination, and returns the files, whose keys start
    /// with `folder`.
    ///
    /// `check` gets each file's key within `folder` and its digest, and can refuse the file by
    /// failing.
    pub(super) async fn send(
        &self,
        paths: &[PathBuf],
        folder: &str,
        force: bool,
        check: &(dyn Fn(&str, Digest) -> Result<()> + Sync),
    ) -> Result<Vec<Item>> {
        let uploads = self.stores.iter().map(async |store| {
            let destination = store.destination().join(folder);
            let upload = Upload { force, ..Upload::new(paths.to_vec(), destination) };
            let sent = kbake_release::upload_checked(&self.transfers, &upload, check).await?;
            let failures = sent.iter().filter_map(|file| file.status.failure());
            first_of(failures).with_context(|| format!("at {}", upload.destination))?;
            let item = |Sent { key, size, digest, private, .. }| {
                Some(Item { key: format!("{folder}/{key}"), size, digest: digest?, private })
            };
            anyhow::Ok(Vec::from_iter(sent.into_iter().filter_map(item)))
        });
        // Wait for all uploads, so that a failure at one destination does not cancel the others.
        let mut sent = Result::<Vec<_>>::from_iter(join_all(uploads).await)?;
        let items = sent.pop().unwrap_or_default();
        ensure!(sent.iter().all(|other| *other == items), "a file changed during the upload");
        Ok(items)
    }

    /// Copies container images, and fails if any copy does. A dry run only looks up sources and
    /// destinations.
    pub(super) async fn mirror(
        &self,
        routes: &[Route],
        options: MirrorOptions,
    ) -> Result<Vec<Mirrored>> {
        mirror_all(&self.registries, routes, &MirrorOptions { force: self.force, ..options }).await
    }
}

/// Copies container images, and fails if any copy does.
pub(super) async fn mirror_all(
    registries: &Registries,
    routes: &[Route],
    options: &MirrorOptions,
) -> Result<Vec<Mirrored>> {
    if routes.is_empty() {
        return Ok(Vec::new());
    }
    let images = registries.mirror(routes, options).await?;
    first_of(images.iter().filter_map(|image| image.state.failure()))?;
    Ok(images)
}

/// Fails with the first of `failures`, and says how many more there are. Succeeds if there are
/// none.
pub(crate) fn first_of<'a>(mut failures: impl Iterator<Item = &'a Report>) -> Result<()> {
    let Some(mut report) = failures.next().cloned() else { return Ok(()) };
    if let more @ 1.. = failures.count() {
        report.causes[0] += &format!(" (and {more} more failed)");
    }
    Err(report.into())
}
