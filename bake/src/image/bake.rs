//! Runs the stages of a bake in order. This is the slow part, which follows the plan.

use std::path::PathBuf;

use anyhow::Result;
use kbake_common::image::{self, Image};
use kbake_common::task::blocking;
use serde::Serialize;

use super::output::Output;
use super::stamp::Stamp;
use super::{Plan, tree};
use crate::data;
use crate::formats::raw;
use crate::image_archive::Archive;
use crate::lock::Lock;
use crate::sandbox::Root;
use crate::stages::describe::{self, Contents, Distro};
use crate::stages::disk::{self, BootLoader, Disk, Ids};
use crate::stages::drivers::ModuleKey;
use crate::stages::fetch::PackageFetcher;
use crate::stages::install::Install;
use crate::stages::{preload, seal};

/// A finished image.
#[derive(Debug, Clone, Serialize)]
pub struct Baked {
    /// The output folder.
    pub output: PathBuf,
    /// The names of the image's files in the output folder.
    pub files: Vec<String>,
    /// Whether the folder already held this very image, so that nothing was baked.
    pub unchanged: bool,
    /// The contents of `image.json`.
    #[serde(flatten)]
    pub image: Image,
}

impl Baked {
    /// The names of the files that a release uploads. The raw disk is one only if it was asked for.
    pub fn files_to_publish(&self) -> impl Iterator<Item = &str> {
        let has_raw = self.image.formats.iter().any(|listed| listed.file == raw::FILE);
        self.files.iter().map(String::as_str).filter(move |&name| has_raw || name != raw::FILE)
    }
}

impl Plan {
    /// Bakes the image. Dropping the future stops the bake and leaves an earlier image as it was.
    pub async fn run(mut self) -> Result<Baked> {
        let output =
            self.output.take().map_or_else(|| Output::lock(&self.folder, &self.formats), Ok)?;
        self.bake_into(output).await.map_err(self.context.explainer())
    }

    async fn bake_into(&self, output: Output) -> Result<Baked> {
        let (lock, cache) = (self.lock().await?, self.context.cache());
        // Mark the packages as used even if their installed tree is cached and they are not read.
        // Pruning then keeps them, in case the mirror drops them.
        let pinned = lock.resolved.packages.packages().chain(&lock.resolved.tools);
        pinned.for_each(|package| cache.claim(&package.blob));

        let files = output.files();
        let stamp = Stamp::new(cache, &lock, &self.formats, &self.folder, &files)?;
        // The lock does not know a secret's content, which may have changed since the last bake.
        let unchanged = stamp.is_current() && self.node.secrets().is_empty();
        if !unchanged {
            let holds_secrets = self.stages(&lock, &output).await? || self.has_private_input;
            let output = blocking(move || output.commit(holds_secrets).map(|()| output)).await?;
            stamp.write()?;
            drop(output);
        }
        Ok(Baked {
            output: self.folder.clone(),
            files: files.into_iter().map(str::to_owned).collect(),
            unchanged,
            image: Image::load(&self.folder)?,
        })
    }

    /// Writes the image into the draft. Returns whether the user has put a private file on the disk.
    async fn stages(&self, lock: &Lock, output: &Output) -> Result<bool> {
        let Self { context, recipe, node, .. } = self;
        let (progress, time) = (&*context.progress, lock.time());
        disk::check_free_space(output.folder(), self.expected_size())?;
        let ids = Ids::derive(lock.seed());
        let sandbox = context.sandbox().await?;
        output.defer_freeing_old_disk(sandbox).await;
        let root = match &self.guess {
            Some(guess) => guess.root.clone().at(time),
            None => tree::create(context, lock.asked.size).await?.at(time),
        };

        // Fetch and install.
        let fetcher = PackageFetcher::new(context, &self.sources);
        let install = Install {
            selection: &lock.resolved.packages,
            merged_usr: recipe.merged_usr,
            early_files: &node.early_files()?,
            answers: &self.answers,
            time,
        };
        let installed = tokio::try_join!(
            install.run(&fetcher, &root, self.guess.as_ref()),
            preload::read(context, lock),
            disk::tools::unpack(sandbox, &fetcher, &lock.resolved.tools)
        );
        let ((), images, tools) = self.or_shell(&root, installed).await?;
        install.remember(context, recipe)?;
        let distro = Distro::read(&root).await?;

        // Node.
        let mut secrets = node.secrets();
        secrets.extend(self.module_key.as_ref().map(ModuleKey::secret));
        let written = self.or_shell(&root, node.apply(&root, secrets, progress).await).await?;
        node.check_runtime(context, &root).await?;
        let grafts = &preload::store(context, lock, recipe, images, &root).await?;

        // Drivers.
        let finished = self.drivers().run(&root, &written.by_user_overlays, progress).await;
        self.or_shell(&root, finished).await?;

        // Seal.
        let task = progress.task("Sealing the image", None);
        root.place(vec![describe::release_file(lock)]).await?;
        root.script("first-boot.sh", &[data::text("apparmor-features-6.12.txt")]).await?;
        let boot_loader = &BootLoader::install(&root, &ids, recipe).await?;
        seal::run(&root, &written, progress).await?;
        root.check_no_secret().await?;
        drop(task);

        // Disk.
        let task = progress.task("Writing the disk", None);
        let path = output.draft().join(raw::FILE);
        let tools = &tools.at(time);
        let disk =
            Disk { tools, size: lock.asked.size, ids: &ids, recipe, boot_loader, time, grafts };
        let layout = disk.write(&root, &path).await?;
        drop(task);

        // Describe. The check and the hashing run while the host is still flushing the disk file.
        let task = progress.task("Checking and hashing the disk", None);
        let (used, digests, own_files, software) = tokio::join!(
            disk.check(&layout),
            describe::hash_disk(&path),
            root.public_digests(written.all),
            root.software()
        );
        // Report e2fsck's error first, because a damaged file system would explain any other.
        let (used, digests, own_files) = (used?, digests?, own_files?);
        let contents = Contents { distro, software: software? };
        drop(task);
        let disk = image::Disk {
            file: raw::FILE.into(),
            size: layout.size,
            digest: digests.whole,
            sparse_digest: Some(digests.sparse),
            root: layout.root,
            used,
        };
        let mut image = self.describe(lock, boot_loader.kernel.clone(), disk);
        image.formats = describe::convert(&output.draft(), &image, &self.formats, progress).await?;
        let listed_files = node.hide_rendered(own_files.clone());
        describe::write(&output.draft(), &image, lock, &contents, &listed_files)?;
        let mut users_files = written.by_user_overlays.union(&written.by_user_scripts);
        Ok(users_files.any(|path| own_files.get(path).is_some_and(Option::is_none)))
    }

    /// Passes on the `outcome` of a stage that runs scripts. If that has failed, and the request
    /// asks for it, the user first gets a shell in the tree as it is.
    async fn or_shell<T>(&self, root: &Root, outcome: Result<T>) -> Result<T> {
        // A tree that cannot be prepared has no shell yet, and the stage's error says why.
        if let (Err(error), true) = (&outcome, self.shell_on_failure)
            && let Ok(root) = self.node.for_scripts(root).await
        {
            self.context.progress.warn(&format!(
                "{error:#}\nThis shell is in the image as that left it, with your scripts in /run/kbake. The bake fails when you exit."
            ));
            let _ = root.interact(&[]).await;
        }
        outcome
    }

    fn describe(&self, lock: &Lock, kernel: String, disk: image::Disk) -> Image {
        let (recipe, runtime) = (&self.recipe, &lock.resolved.runtime);
        Image {
            format: Image::FORMAT,
            kbake: lock.kbake.clone(),
            name: Some(lock.name().to_owned()),
            lock_id: Some(lock.seed()),
            created: lock.time(),
            distro: recipe.name.clone(),
            architecture: recipe.architecture,
            kernel,
            kubernetes: image::Kubernetes {
                version: lock.kubernetes(),
                source: self.documents.source_path(),
                licences: self.documents.licences_path(),
            },
            runtime: image::Runtime {
                name: runtime.engine.to_string(),
                version: runtime.version_text(),
            },
            preloaded_images: lock.images.iter().flat_map(Archive::names).collect(),
            user: recipe.user.clone(),
            hardware: recipe.hardware.clone(),
            disk,
            features: recipe.features,
            formats: Vec::new(),
        }
    }
}
