//! The install stage: from a list of packages to a configured Debian system.
//!
//! dpkg starts on a batch while later ones are still downloading and decompressing.

use anyhow::{Context, Result};
use futures_util::future::try_join;
use futures_util::stream::{FuturesOrdered, TryStreamExt};
use jiff::Timestamp;
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use serde::Serialize;
use tokio::sync::mpsc;

use crate::cache::{Blob, key};
use crate::data;
use crate::debian::Selection;
use crate::sandbox::{Entry, Kind, Root};
use crate::setting_names::VERBOSE;
use crate::stages::fetch::PackageFetcher;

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

impl Install<'_> {
    pub(crate) fn key(&self) -> Digest {
        let scripts = ["uname", "hold-back.sh", "catch-up.sh"];
        key("install", &(self, scripts.map(|name| data::text(&format!("scripts/{name}")))))
    }

    /// Fills the empty `root`, from the cache if the same has been installed before.
    pub(crate) async fn run(&self, fetcher: &PackageFetcher<'_>, root: &Root) -> Result<()> {
        let (context, key) = (fetcher.context, self.key());
        if let Some(tree) = context.recall::<Blob>(key).await? {
            let _task = context.progress.task("Taking the installed packages from the cache", None);
            return root.unpack(context.cache().path(&tree)).await;
        }
        self.install(fetcher, root).await?;

        root.clamp_times(self.time).await?;
        let draft = context.with_cache(move |cache| cache.draft(key)).await?;
        let tree = match root.pack(draft.file.path().to_owned()).await {
            Ok(tree) => tree,
            Err(error) => return draft.discard().and(Err(error)),
        };
        context.cache().keep(draft, &tree)?;
        context.cache().note(key, &tree)
    }

    async fn install(&self, fetcher: &PackageFetcher<'_>, root: &Root) -> Result<()> {
        let progress = &fetcher.context.progress;
        let count = self.selection.packages().count();
        let (delivered, mut ready) = mpsc::unbounded_channel();
        let fetch = async move {
            let bytes = self.selection.packages().map(|package| package.blob.size).sum();
            let task = progress.task(&format!("Fetching {count} packages"), Some(bytes));
            let batches = self.selection.batches.iter();
            let mut batches: FuturesOrdered<_> =
                batches.map(|batch| fetcher.deliver(root, batch, Some(&*task))).collect();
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

        let _task = progress.task("Making the initramfs and compiling Python", None);
        let mut files = self.early_files.to_vec();
        files.push(Entry::file("/var/lib/apt/extended_states", self.automatic_marks()));
        root.place(files).await?;
        root.script("catch-up.sh", &[]).await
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
        entries.push(Entry::file("/run/kbake/bin/uname", data::text("scripts/uname")).executable());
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
    installed.context("cannot install the packages").hint(format!(
        "{VERBOSE} shows all that dpkg printed; a package's scripts have no network"
    ))?;
    // They are in memory.
    root.run(&[&["rm"], &paths[..]].concat()).await
}
