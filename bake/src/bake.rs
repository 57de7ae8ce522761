//! The slow part of a bake, as a flat list of stages.

use std::path::PathBuf;

use anyhow::Result;
use kbake_common::image::{self, Image};
use kbake_common::task::blocking;
use serde::Serialize;

use crate::describe::{self, Licences};
use crate::disk::{self, BootLoader, Disk, Ids};
use crate::install::Install;
use crate::lock::Lock;
use crate::output::{self, Output};
use crate::plan::Plan;
use crate::receipt::Receipt;
use crate::supply::Supply;
use crate::{host, preload};

/// A finished image.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Baked {
    /// The folder that holds it.
    pub output: PathBuf,
    /// Its files in that folder.
    pub files: Vec<String>,
    /// Whether the folder already held this very image, so that nothing was baked.
    pub unchanged: bool,
    /// Its `image.json`.
    #[serde(flatten)]
    pub image: Image,
}

impl Plan {
    /// Bakes the image. Dropping the future stops the bake and leaves an earlier image as it was.
    pub async fn run(mut self) -> Result<Baked> {
        let output =
            self.output.take().map_or_else(|| Output::lock(&self.folder, self.qcow2), Ok)?;
        self.bake_into(output).await.map_err(self.shop.explainer())
    }

    async fn bake_into(&self, output: Output) -> Result<Baked> {
        let (lock, cache) = (self.lock().await?, self.shop.cache());
        // A package that leaves the mirror can then still be had, even if its tree is in the cache.
        let pinned = lock.resolved.packages.packages().chain(&lock.resolved.tools);
        pinned.for_each(|package| cache.claim(&package.blob));

        let files = output.files();
        let receipt = Receipt::new(cache, &lock, &self.folder, &files)?;
        let unchanged = receipt.holds();
        if !unchanged {
            self.stages(&lock, &output).await?;
            let output = blocking(move || output.commit().map(|()| output)).await?;
            receipt.write()?;
            drop(output);
        }
        Ok(Baked {
            output: self.folder.clone(),
            files: files.into_iter().map(str::to_owned).collect(),
            unchanged,
            image: Image::load(&self.folder)?,
        })
    }

    async fn stages(&self, lock: &Lock, output: &Output) -> Result<()> {
        let Self { shop, recipe, layout, node, .. } = self;
        let (progress, time) = (&*shop.progress, lock.time());
        disk::check_free_space(output.folder(), self.expected_size())?;
        let ids = Ids::derive(lock.seed());
        let sandbox = shop.sandbox().await?;
        let capacity = layout.size.min(host::available_memory().unwrap_or(u64::MAX));
        let root = sandbox.root("image", capacity).await?.at(time);

        // Fetch and install.
        let supply = Supply::new(shop, &self.sources);
        let install = Install {
            selection: &lock.resolved.packages,
            merged_usr: recipe.merged_usr,
            early_files: &node.early_files()?,
            time,
        };
        let ((), tools) = tokio::try_join!(
            install.run(&supply, &root),
            disk::tools::unpack(sandbox, &supply, &lock.resolved.tools)
        )?;
        // Now, as a user's script may remove the copyright files.
        let licences = Licences::read(&root).await?;

        // Node.
        node.apply(&root, preload::entries(shop.cache(), &lock.images), progress).await?;

        // Seal.
        let task = progress.task("Sealing the image", None);
        let boot_loader = &BootLoader::install(&root, &ids, recipe.architecture).await?;
        root.script("seal.sh", &[]).await?;
        root.clamp_times(time).await?;
        drop(task);

        // Disk.
        let task = progress.task("Writing the disk", None);
        let path = output.draft().join(output::DISK);
        let used = Disk { layout, ids: &ids, recipe, boot_loader }
            .write(&tools.at(time), &root, &path)
            .await?;
        drop(task);

        // Describe.
        let _task = progress.task("Hashing the disk", None);
        let digests = describe::finish_disk(&output.draft(), self.qcow2).await?;
        let disk = image::Disk {
            file: output::DISK.into(),
            size: layout.size,
            digest: digests.raw,
            sparse_digest: Some(digests.sparse),
            root: layout.root.clone(),
            used,
        };
        let image = self.describe(lock, boot_loader.kernel.clone(), disk);
        describe::write(&output.draft(), &image, lock, &licences, digests.qcow2)
    }

    fn describe(&self, lock: &Lock, kernel: String, disk: image::Disk) -> Image {
        let (recipe, runtime) = (&self.recipe, &lock.resolved.runtime);
        Image {
            format: Image::FORMAT,
            kbake: lock.kbake.clone(),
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
                version: runtime.version.to_string(),
            },
            preloaded_images: lock.images.iter().flat_map(preload::Archive::names).collect(),
            user: recipe.user.clone(),
            hardware: recipe.hardware.clone(),
            disk,
        }
    }
}
