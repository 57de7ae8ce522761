//! The fetch and install stages: from a list of packages to a configured Debian system.
//!
//! They overlap: dpkg starts on a batch while later ones are still downloading and decompressing.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use futures_util::future::{try_join, try_join_all};
use futures_util::stream::{FuturesOrdered, TryStreamExt};
use jiff::Timestamp;
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::fail;
use kbake_common::http::redact;
use kbake_common::progress::Task;
use serde::Serialize;
use tokio::sync::{Semaphore, mpsc};
use url::Url;

use crate::debian::{Pinned, Selection};
use crate::fetch::{Blob, join, key};
use crate::sandbox::{Entry, Kind, Root};
use crate::workshop::Workshop;
use crate::{data, host};

/// Enough to fill a fast link, and few enough that mirrors do not mind.
const PARALLEL_DOWNLOADS: usize = 8;
const MERGED_FOLDERS: [&str; 4] = ["bin", "lib", "lib64", "sbin"];
const DPKG: [&str; 4] = ["dpkg", "--force-unsafe-io", "--force-confold", "--install"];

/// All that the installed tree depends on, and so the key under which it is cached.
#[derive(Serialize)]
pub(crate) struct Install<'a> {
    pub(crate) selection: &'a Selection,
    pub(crate) merged_usr: bool,
    /// Files that the initramfs is made from.
    pub(crate) early_files: &'a [Entry],
    pub(crate) time: Timestamp,
}

/// Downloads packages, and decompresses them into a tree's `/run`.
pub(crate) struct Supply<'a> {
    shop: &'a Workshop,
    /// The URL of each archive.
    archives: &'a BTreeMap<String, Url>,
    downloads: Semaphore,
    cores: Semaphore,
}

impl<'a> Supply<'a> {
    pub(crate) fn new(shop: &'a Workshop, archives: &'a BTreeMap<String, Url>) -> Self {
        Self {
            shop,
            archives,
            downloads: Semaphore::new(PARALLEL_DOWNLOADS),
            cores: Semaphore::new(host::cores()),
        }
    }

    /// Returns the packages' paths in `root`.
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
            let inflated = root.inflate(self.shop.cache().path(&package.blob), &path).await;
            inflated.map(|()| path).with_context(|| format!("cannot read the package {package}"))
        };
        try_join_all(packages.iter().map(deliver)).await
    }

    async fn fetch(&self, package: &Pinned, task: Option<&dyn Task>) -> Result<()> {
        let Some(archive) = &package.archive else {
            task.inspect(|task| task.advance(package.blob.size));
            return Ok(());
        };
        let _slot = self.downloads.acquire().await?;
        let url = join(&self.archives[archive], &package.path);
        if !self.shop.fetcher.pinned(&url, package.blob, task).await? {
            fail!(
                "{} is not there, although the index lists it", redact(&url);
                "the mirror may be in the middle of an update; try again, or use --mirror {archive}=URL"
            );
        }
        Ok(())
    }
}

impl Install<'_> {
    pub(crate) fn key(&self) -> Digest {
        let scripts = ["hold-back.sh", "initramfs.sh"];
        key("install", &(self, scripts.map(|name| data::text(&format!("scripts/{name}")))))
    }

    /// Fills the empty `root`, from the cache if the same has been installed before.
    pub(crate) async fn run(&self, supply: &Supply<'_>, root: &Root) -> Result<()> {
        let (shop, key) = (supply.shop, self.key());
        if let Some(tree) = shop.recall::<Blob>(key).await? {
            let _task = shop.progress.task("Taking the installed packages from the cache", None);
            return root.unpack(shop.cache().path(&tree)).await;
        }
        self.install(supply, root).await?;

        root.clamp_times(self.time).await?;
        let draft = shop.with_cache(move |cache| cache.draft(key)).await?;
        let tree = match root.pack(draft.file.path().to_owned()).await {
            Ok(tree) => tree,
            Err(error) => return draft.discard().and(Err(error)),
        };
        shop.cache().keep(draft, &tree)?;
        shop.cache().note(key, &tree)
    }

    async fn install(&self, supply: &Supply<'_>, root: &Root) -> Result<()> {
        let progress = &supply.shop.progress;
        let count = self.selection.packages().count();
        let (delivered, mut ready) = mpsc::unbounded_channel();
        let fetch = async move {
            let bytes = self.selection.packages().map(|package| package.blob.size).sum();
            let task = progress.task(&format!("Fetching {count} packages"), Some(bytes));
            let batches = self.selection.batches.iter();
            let mut batches: FuturesOrdered<_> =
                batches.map(|batch| supply.deliver(root, batch, Some(&*task))).collect();
            while let Some(paths) = batches.try_next().await? {
                delivered.send(paths)?;
            }
            Ok(())
        };
        let install = async {
            let Some(essential) = ready.recv().await else { return Ok(()) };
            let _task = progress.task(&format!("Installing {count} packages"), None);
            self.bootstrap(root, &essential).await?;
            while let Some(paths) = ready.recv().await {
                dpkg(root, &[], &paths).await?;
            }
            anyhow::Ok(())
        };
        try_join(fetch, install).await?;

        let _task = progress.task("Making the initramfs", None);
        let mut files = self.early_files.to_vec();
        files.push(Entry::file("/var/lib/apt/extended_states", self.automatic_marks()));
        root.place(files).await?;
        root.script("initramfs.sh", &[]).await
    }

    /// dpkg and its scripts need the essential packages, so those are first extracted by hand.
    async fn bootstrap(&self, root: &Root, essential: &[String]) -> Result<()> {
        let mut entries = vec![
            Entry::file("/var/lib/dpkg/status", ""),
            Entry::file("/var/lib/dpkg/available", ""),
        ];
        for name in MERGED_FOLDERS.into_iter().filter(|_| self.merged_usr) {
            entries.push(Entry::new(format!("/usr/{name}"), Kind::Folder));
            entries.push(Entry::link(name, format!("usr/{name}")));
        }
        // invoke-rc.d asks this before it starts a service. The seal stage removes it.
        entries.push(
            Entry::file("/usr/sbin/policy-rc.d", data::text("scripts/policy-rc.d")).executable(),
        );
        root.place(entries).await?;
        for path in essential {
            root.unpack_deb(path).await.with_context(|| format!("cannot extract {path}"))?;
        }
        // They depend on each other in circles, and their files are all there now.
        dpkg(root, &["--force-depends"], essential).await?;
        root.script("hold-back.sh", &[]).await
    }

    /// Lets `apt autoremove` drop what was only a dependency, such as a kernel that is replaced.
    fn automatic_marks(&self) -> String {
        let automatic =
            self.selection.packages().filter(|it| self.selection.automatic.contains(&it.name));
        automatic
            .map(|package| format!("Package: {}\nAuto-Installed: 1\n\n", package.name))
            .collect()
    }
}

async fn dpkg(root: &Root, options: &[&str], paths: &[String]) -> Result<()> {
    let paths: Vec<_> = paths.iter().map(String::as_str).collect();
    let installed = root.run(&[&DPKG[..], options, &paths].concat()).await;
    installed
        .context("cannot install the packages")
        .hint("--verbose shows all that dpkg printed; a package's scripts have no network")?;
    // They are in memory.
    root.run(&[&["rm"], &paths[..]].concat()).await
}
