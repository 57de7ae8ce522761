//! What every stage of a bake shares: the environment, the cache, the downloader and the sandbox.

use std::sync::Arc;

use anyhow::Result;
use kbake_common::architecture::Architecture;
use kbake_common::digest::Digest;
use kbake_common::error::Report;
use kbake_common::progress::Progress;
use kbake_common::task::blocking;
use kbake_common::transfers::Transfers;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;

use crate::cache::{Blob, Cache};
use crate::download::Downloader;
use crate::host::{self, Environment};
use crate::sandbox::Sandbox;
use crate::setting_names::OUTPUT;

pub(crate) struct Context {
    pub(crate) environment: Environment,
    pub(crate) downloader: Downloader,
    pub(crate) progress: Arc<dyn Progress>,
    /// The architecture of the programs that the sandbox is to run, if that is not the host's.
    pub(crate) foreign: Option<Architecture>,
    sandbox: OnceCell<Sandbox>,
}

/// A cached result that refers to blobs, and is valid only while the cache still has them.
pub(crate) trait Cached: Serialize + DeserializeOwned {
    fn blobs(&self) -> Vec<Blob>;
}

impl Cached for Blob {
    fn blobs(&self) -> Vec<Blob> {
        vec![*self]
    }
}

impl Cached for String {
    fn blobs(&self) -> Vec<Blob> {
        Vec::new()
    }
}

impl Context {
    pub(crate) fn open(transfers: &Transfers) -> Result<Self> {
        let environment = Environment::read()?;
        let downloader = Downloader::new(&environment, transfers)?;
        let progress = transfers.shared_progress();
        Ok(Self { environment, downloader, progress, foreign: None, sandbox: OnceCell::new() })
    }

    /// With `offline`, nothing is downloaded, and everything must come from the cache.
    pub(crate) fn offline(mut self, offline: bool) -> Self {
        self.downloader.offline = offline;
        self
    }

    /// Prepares the sandbox to run programs of `architecture`, under emulation if that is not the
    /// host's.
    pub(crate) fn running(self, architecture: Architecture) -> Self {
        let foreign = Some(architecture).filter(|it| *it != Architecture::HOST);
        Self { foreign, sandbox: OnceCell::new(), ..self }
    }

    pub(crate) fn cache(&self) -> &Cache {
        self.downloader.cache()
    }

    pub(crate) async fn sandbox(&self) -> Result<&Sandbox> {
        let mount_point = self.cache().mount_point();
        self.sandbox
            .get_or_try_init(|| {
                Sandbox::start(&mount_point, self.foreign.is_some(), self.progress.clone())
            })
            .await
    }

    /// Does blocking work on the cache.
    pub(crate) async fn with_cache<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Cache) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let cache = self.cache().clone();
        blocking(move || work(&cache)).await
    }

    /// The cached result for `key`, if there is one and the blobs that it refers to are intact.
    pub(crate) async fn recall<T: Cached>(&self, key: Digest) -> Result<Option<T>> {
        let Some(result) = self.cache().recall::<T>(key) else { return Ok(None) };
        let blobs = result.blobs();
        let intact = self.with_cache(move |cache| Ok(blobs.iter().all(|blob| cache.has(blob))));
        Ok(intact.await?.then_some(result))
    }

    /// Returns the cached result for `key`, or else does `work` and caches its result.
    pub(crate) async fn remember<T: Cached>(
        &self,
        key: Digest,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        if let Some(result) = self.recall(key).await? {
            return Ok(result);
        }
        let result = work.await?;
        self.cache().note(key, &result)?;
        Ok(result)
    }

    /// Returns a function that gives a "disk full" error its hint, and leaves other errors as they
    /// are.
    pub(crate) fn explainer(&self) -> impl Fn(anyhow::Error) -> anyhow::Error + use<> {
        let cache = self.environment.cache_folder.display();
        let hint = format!(
            "free some space, or move the cache ({cache}) with KBAKE_CACHE_DIR or the image with {OUTPUT}"
        );
        move |error| {
            if !host::is_disk_full(&error) {
                return error;
            }
            let report = Report::from(&error);
            // Replace the hints and clear `invalid`: the input that was being read is not at fault.
            anyhow::Error::from(Report { hints: vec![hint.clone()], invalid: false, ..report })
        }
    }
}
