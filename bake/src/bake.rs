//! The slow part of a bake, as a flat list of stages.

use std::path::PathBuf;

use anyhow::Result;
use kbake_common::image::{self, Image};
use kbake_common::task::blocking;
use serde::Serialize;

use crate::disk::{self, BootLoader, Disk, Ids};
use crate::fetch::key;
use crate::install::{Install, Supply};
use crate::output::{self, Output};
use crate::plan::Plan;
use crate::preload::{self, Archive};
use crate::{describe, host};

/// A finished image.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Baked {
    /// The folder that holds it.
    pub output: PathBuf,
    /// Its `image.json`.
    #[serde(flatten)]
    pub image: Image,
}

impl Plan {
    /// Bakes the image. Dropping the future stops the bake and leaves an earlier image as it was.
    pub async fn run(mut self) -> Result<Baked> {
        let output = self.output.take().map_or_else(|| Output::lock(&self.folder), Ok)?;
        let explain = self.shop.explainer();
        let image = self.stages(&output).await.map_err(&explain)?;
        blocking(move || output.commit()).await.map_err(&explain)?;
        Ok(Baked { output: self.folder, image })
    }

    async fn stages(&self, output: &Output) -> Result<Image> {
        let Self { shop, recipe, layout, resolved, node, .. } = self;
        let progress = &*shop.progress;
        disk::check_free_space(output.folder(), self.expected_size())?;
        let images = self.preload.gather(shop).await?;
        let ids = Ids::derive(key("image", &(&self.inputs, resolved, &images)));
        let sandbox = shop.sandbox().await?;
        let capacity = layout.size.min(host::available_memory().unwrap_or(u64::MAX));
        let root = sandbox.root("image", capacity).await?.at(self.time());

        // Fetch and install.
        let supply = Supply::new(shop, &self.archives);
        let early_files = &node.early_files()?;
        let install = Install {
            selection: &resolved.packages,
            merged_usr: recipe.merged_usr,
            early_files,
            time: self.time(),
        };
        let ((), tools) = tokio::try_join!(
            install.run(&supply, &root),
            disk::tools::unpack(sandbox, &supply, &resolved.tools)
        )?;

        // Node.
        node.apply(&root, preload::entries(shop.cache(), &images), progress).await?;

        // Seal.
        let task = progress.task("Sealing the image", None);
        let boot_loader = &BootLoader::install(&root, &ids, recipe.architecture).await?;
        root.script("seal.sh", &[]).await?;
        root.clamp_times(self.time()).await?;
        drop(task);

        // Disk.
        let task = progress.task("Writing the disk", None);
        let path = output.draft().join(output::DISK);
        let used = Disk { layout, ids: &ids, recipe, boot_loader }
            .write(&tools.at(self.time()), &root, &path)
            .await?;
        drop(task);

        // Describe.
        let _task = progress.task("Hashing the disk", None);
        let digest = blocking(move || describe::hash_sparse(&path)).await?;
        let disk = image::Disk {
            file: output::DISK.into(),
            size: layout.size,
            digest,
            root: layout.root.clone(),
            used,
        };
        let image = self.describe(boot_loader.kernel.clone(), &images, disk);
        describe::write(&output.draft(), &image)?;
        Ok(image)
    }

    fn describe(&self, kernel: String, images: &[Archive], disk: image::Disk) -> Image {
        let (recipe, runtime) = (&self.recipe, &self.resolved.runtime);
        Image {
            format: Image::FORMAT,
            kbake: env!("CARGO_PKG_VERSION").into(),
            created: self.time(),
            distro: recipe.name.clone(),
            architecture: recipe.architecture,
            kernel,
            kubernetes: image::Kubernetes {
                version: self.release.version.to_string(),
                source: self.documents.source_path(),
                licences: self.documents.licences_path(),
            },
            runtime: image::Runtime {
                name: runtime.engine.to_string(),
                version: runtime.version.to_string(),
            },
            preloaded_images: images
                .iter()
                .flat_map(|it| &it.images)
                .flat_map(|it| it.names.clone())
                .collect(),
            user: recipe.user.clone(),
            hardware: recipe.hardware.clone(),
            disk,
        }
    }
}
