//! The install stage: from a list of packages to a configured Debian system.
//!
//! dpkg starts on a batch while later ones are still downloading and decompressing. The user's own
//! packages are a layer on top of the base system, and the tree is cached after each layer.

pub(crate) mod debconf;
mod saved;

use anyhow::{Context as _, Result, ensure};
use futures_util::future::try_join;
use futures_util::stream::{FuturesOrdered, TryStreamExt};
use jiff::Timestamp;
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use serde::Serialize;
use tokio::sync::mpsc;

use self::debconf::Answer;
pub(crate) use self::saved::Guess;
use self::saved::{restore, save};
use crate::cache::key;
use crate::context::Context;
use crate::data;
use crate::debian::{Pinned, Selection};
use crate::recipe::Recipe;
use crate::sandbox::{Entry, Kind, Root};
use crate::setting_names::VERBOSE;
use crate::stages::fetch::PackageFetcher;
use crate::stages::{drivers, shims};

const MERGED_FOLDERS: [&str; 4] = ["bin", "lib", "lib64", "sbin"];
const DPKG: [&str; 4] = ["dpkg", "--force-unsafe-io", "--force-confold", "--install"];
/// The scripts that decide what the installed tree holds.
const SCRIPTS: [&str; 5] = [
    "remove-excluded.sh",
    "hold-back.sh",
    "catch-up.sh",
    "deb-systemd-helper",
    "reproducible-cpio",
];

/// The files that configure dpkg and DKMS, and those that the initramfs is made from.
#[derive(Default)]
pub(crate) struct EarlyFiles {
    /// The built-in files and the user's settings for dpkg, which hold for every package.
    pub(crate) for_base: Vec<Entry>,
    /// The built-in files and the user's. They go into the last layer, as they may need the user's
    /// packages.
    pub(crate) all: Vec<Entry>,
}

/// One layer of the install: some runs of dpkg, followed by making the initramfs.
#[derive(Serialize)]
struct Layer<'a> {
    batches: &'a [Vec<Pinned>],
    early_files: &'a [Entry],
    answers: Vec<&'a Answer>,
    is_first: bool,
}

/// All that the installed tree depends on.
pub(crate) struct Install<'a> {
    pub(crate) selection: &'a Selection,
    pub(crate) merged_usr: bool,
    pub(crate) early_files: &'a EarlyFiles,
    pub(crate) answers: &'a [Answer],
    pub(crate) time: Timestamp,
}

impl Install<'_> {
    /// A digest of all inputs of the tree that [`Install::run`] makes.
    pub(crate) fn key(&self) -> Digest {
        key("installed", &(self.cache_key(&self.layers()), &self.selection.automatic))
    }

    fn cache_key(&self, layers: &[Layer]) -> Digest {
        let names = SCRIPTS.iter().chain(&shims::SCRIPTS);
        let scripts = Vec::from_iter(names.map(|name| data::text(&format!("scripts/{name}"))));
        key("installed tree", &(layers, self.merged_usr, self.time, scripts))
    }

    fn layers(&self) -> Vec<Layer<'_>> {
        let EarlyFiles { for_base: base_files, all } = self.early_files;
        let (base, added) = self.selection.layers();
        if added.is_empty() {
            let answers = self.answers.iter().collect();
            return vec![Layer { batches: base, early_files: all, answers, is_first: true }];
        }
        // Holding back the answers for the added packages leaves the base cached. Any other may be
        // for the base, since debconf finds a question by its name, whoever owns it.
        let is_for_added =
            |answer: &&Answer| added.iter().flatten().any(|it| it.name == answer.owner);
        let (for_added, for_base) = self.answers.iter().partition(is_for_added);
        vec![
            Layer { batches: base, early_files: base_files, answers: for_base, is_first: true },
            Layer { batches: added, early_files: all, answers: for_added, is_first: false },
        ]
    }

    /// Installs into `root`, which is empty or has the tree of `guess`.
    pub(crate) async fn run(
        &self,
        fetcher: &PackageFetcher<'_>,
        root: &Root,
        guess: Option<&Guess>,
    ) -> Result<()> {
        if guess.is_none_or(|guess| guess.key != self.cache_key(&self.layers())) {
            root.clear().await?;
            self.fill(fetcher, root).await?;
        }
        root.place(vec![Entry::file("/var/lib/apt/extended_states", self.automatic_marks())]).await
    }

    /// Records this tree as the one to restore early at the next bake of `recipe`. See [`Guess`].
    pub(crate) fn remember(&self, context: &Context, recipe: &Recipe) -> Result<()> {
        Guess::set_next(context, recipe, self.cache_key(&self.layers()))
    }

    /// Fills the empty `root`. It restores as many layers as the cache has, and installs the rest.
    async fn fill(&self, fetcher: &PackageFetcher<'_>, root: &Root) -> Result<()> {
        let (context, layers) = (fetcher.context, self.layers());
        let mut done = layers.len();
        while done > 0 && !restore(context, root, self.cache_key(&layers[..done])).await? {
            done -= 1;
        }
        for (index, layer) in layers.iter().enumerate().skip(done) {
            let key = self.cache_key(&layers[..=index]);
            self.install(fetcher, root, layer).await?;
            let task = context.progress.task("Saving the installed packages in the cache", None);
            root.clamp_times(self.time).await?;
            save(context, root, key).await?;
            drop(task);
            // Go on from the cached copy, so that an empty cache gives the same tree as a warm one.
            root.clear().await?;
            ensure!(restore(context, root, key).await?, "the cache has lost a new entry");
        }
        Ok(())
    }

    async fn install(
        &self,
        fetcher: &PackageFetcher<'_>,
        root: &Root,
        layer: &Layer<'_>,
    ) -> Result<()> {
        let progress = &fetcher.context.progress;
        let packages = match layer.batches.iter().flatten().count() {
            1 => "1 package".to_owned(),
            count => format!("{count} packages"),
        };
        let kernels = layer.batches.iter().flatten().filter_map(Pinned::kernel_release);
        let kernels = Vec::from_iter(kernels);
        root.place(vec![
            Entry::new("/run/lock", Kind::Folder),
            Entry::script("/run/kbake/bin", "deb-systemd-helper"),
            // dpkg asks this slower program whether each file is only a part of a package.
            Entry::link("/run/kbake/bin/dpkg-split", "/bin/false"),
        ])
        .await?;

        let (delivered, mut ready) = mpsc::unbounded_channel();
        let fetching = format!("Fetching {packages}");
        let fetch = async move {
            let bytes = layer.batches.iter().flatten().map(|package| package.blob.size).sum();
            let task = progress.task(&fetching, Some(bytes));
            let mut batches: FuturesOrdered<_> = layer
                .batches
                .iter()
                .map(|batch| fetcher.deliver(root, batch, Some(&*task)))
                .collect();
            for batch in layer.batches {
                let paths = batches.try_next().await?.context("a batch was not fetched")?;
                delivered.send((batch.clone(), paths))?;
            }
            Ok(())
        };
        let install = async {
            let _task = progress.task(&format!("Installing {packages}"), None);
            // DKMS builds its modules while dpkg runs, so both need their settings from the start.
            let is_needed_now =
                |it: &&Entry| it.path.starts_with("/etc/dkms") || it.path.starts_with("/etc/dpkg");
            // The tree may have no accounts yet. These files get their owners after dpkg has run.
            let as_roots = |entry: &Entry| Entry { owner: None, ..entry.clone() };
            root.place(layer.early_files.iter().filter(is_needed_now).map(as_roots).collect())
                .await?;
            if !layer.is_first {
                shims::place(root, &kernels).await?;
            } else if let Some((_, essential)) = ready.recv().await {
                self.bootstrap(root, &essential, &kernels).await?;
            }
            debconf::preseed(root, &layer.answers).await?;
            root.script("hold-back.sh", &[]).await?;
            while let Some((batch, paths)) = ready.recv().await {
                shims::link_for(root, &batch).await?;
                dpkg(root, &[], &paths).await?;
            }
            anyhow::Ok(())
        };
        try_join(fetch, install).await?;

        let _task = progress.task("Making the initramfs and compiling Python", None);
        let cpio = Entry::script("/run/kbake", "reproducible-cpio");
        root.place([layer.early_files, &[cpio]].concat()).await?;
        root.script("catch-up.sh", &[]).await
    }

    /// dpkg and its scripts need the essential packages, so those are first extracted by hand.
    async fn bootstrap(&self, root: &Root, essential: &[String], kernels: &[&str]) -> Result<()> {
        let mut entries = vec![
            Entry::file("/var/lib/dpkg/status", ""),
            Entry::file("/var/lib/dpkg/available", ""),
        ];
        for name in MERGED_FOLDERS.into_iter().filter(|_| self.merged_usr) {
            entries.push(Entry::new(format!("/usr/{name}"), Kind::Folder));
            entries.push(Entry::link(name, format!("usr/{name}")));
        }
        // invoke-rc.d asks this before it starts a service. The seal stage removes it.
        entries.push(Entry::script("/usr/sbin", "policy-rc.d"));
        root.place(entries).await?;
        for path in essential {
            root.unpack_deb(path).await.with_context(|| format!("cannot extract {path}"))?;
        }
        root.script("remove-excluded.sh", &[]).await?;
        shims::place(root, kernels).await?;
        // The essential packages have dependency cycles. Ignoring them is safe, as all their files
        // are extracted.
        dpkg(root, &["--force-depends"], essential).await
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
    let installed = drivers::with_build_log(root, installed).await;
    installed.context("cannot install the packages").hint(format!(
        "{VERBOSE} shows all that dpkg printed; a package's scripts have no network"
    ))?;
    // Remove the package files, because the tree is in memory.
    root.run(&[&["rm"], &paths[..]].concat()).await
}
