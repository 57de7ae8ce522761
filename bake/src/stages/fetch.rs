//! The fetch stage: gets packages from the cache, a mirror or a snapshot archive, and decompresses them.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result};
use futures_util::future::try_join_all;
use jiff::{SignedDuration, Timestamp};
use kbake_common::error::Advise;
use kbake_common::http::redact;
use kbake_common::progress::Task;
use kbake_common::task::cores;
use kbake_common::{fail, reject};
use tokio::sync::Semaphore;
use url::Url;

use crate::context::Context;
use crate::debian::Pinned;
use crate::debian::mirrors::known_archives;
use crate::sandbox::Root;
use crate::setting_names::{MIRROR, UPDATE};
use crate::urls::join;

/// How many packages download at once: enough to fill a fast link without overloading a mirror.
const PARALLEL_DOWNLOADS: usize = 8;
/// How long after a `Release` was dated to look in a snapshot archive. Snapshots lag by some hours,
/// and an archive keeps a replaced package for longer than this.
const SNAPSHOT_LAG: SignedDuration = SignedDuration::from_hours(24);

/// Where packages are downloaded from.
pub(crate) struct Sources {
    /// The URL of each archive.
    pub(crate) archives: BTreeMap<String, Url>,
    /// For packages from a lock, the time at which to look for them in a snapshot archive.
    pub(crate) snapshot: Option<Timestamp>,
}

pub(crate) struct PackageFetcher<'a> {
    pub(crate) context: &'a Context,
    sources: &'a Sources,
    downloads: Semaphore,
    cores: Semaphore,
}

impl<'a> PackageFetcher<'a> {
    pub(crate) fn new(context: &'a Context, sources: &'a Sources) -> Self {
        Self {
            context,
            sources,
            downloads: Semaphore::new(PARALLEL_DOWNLOADS),
            cores: Semaphore::new(cores()),
        }
    }

    /// Puts the packages into the tree's `/run`, and returns their paths there.
    pub(crate) async fn deliver(
        &self,
        root: &Root,
        packages: &[Pinned],
        task: Option<&dyn Task>,
    ) -> Result<Vec<String>> {
        let deliver = async |package: &Pinned| {
            self.fetch(package, task).await?;
            let _core = self.cores.acquire().await?;
            let path = format!("/run/kbake/{}.deb", package.name);
            let inflated = root.inflate(self.context.cache().path(&package.blob), &path).await;
            inflated.map(|()| path).with_context(|| format!("cannot read the package {package}"))
        };
        try_join_all(packages.iter().map(deliver)).await
    }

    /// Whether the URL of the archive that has `package` is known.
    pub(crate) fn has_archive_of(&self, package: &Pinned) -> bool {
        package.archive.as_ref().is_some_and(|name| self.sources.archives.contains_key(name))
    }

    /// Brings `package` into the cache.
    pub(crate) async fn fetch(&self, package: &Pinned, task: Option<&dyn Task>) -> Result<()> {
        let Some(archive) = &package.archive else {
            task.inspect(|task| task.advance(package.blob.size));
            return Ok(());
        };
        let Some(mirror) = self.sources.archives.get(archive) else {
            reject!(
                "the lock takes {package} from the archive {archive}, which the recipe does not have";
                "use the recipe that the lock was made with, or add {UPDATE} packages"
            );
        };
        let _slot = self.downloads.acquire().await?;
        let (downloader, url) = (&self.context.downloader, join(mirror, &package.path));
        if downloader.pinned(&url, package.blob, task).await? {
            return Ok(());
        }
        let Some(released) = self.sources.snapshot else {
            fail!(
                "{} is not there, although the index lists it", redact(&url);
                "the mirror may be in the middle of an update; try again, or use {MIRROR} {archive}=URL"
            );
        };
        let gone = || format!("{package} has left the mirror, and is not in the cache");
        let hint =
            format!("set KBAKE_SNAPSHOT_URL to an archive that has it, or add {UPDATE} packages");
        for snapshot in self.snapshots(archive, released) {
            let url = join(&snapshot, &package.path);
            if downloader.pinned(&url, package.blob, task).await.with_context(gone).hint(&hint)? {
                return Ok(());
            }
        }
        fail!("{} or a snapshot archive", gone(); "{hint}")
    }

    /// The URLs of snapshots of the archive near the time `released`, in the layout of
    /// snapshot.debian.org.
    fn snapshots(&self, archive: &str, released: Timestamp) -> Vec<Url> {
        let public = || known_archives().remove(archive)?.snapshots;
        let Some(site) = self.context.environment.snapshots.clone().or_else(public) else {
            return Vec::new();
        };
        let times = [released.checked_add(SNAPSHOT_LAG).unwrap_or(released), released];
        let folder = |time: Timestamp| format!("{archive}/{}", time.strftime("%Y%m%dT%H%M%SZ"));
        times.map(|time| join(&site, &folder(time))).into()
    }
}
