//! Downloads one node image of a build, for the code that needs an image's folder.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use kbake_common::error::Advise;
use kbake_common::image::Image;
use kbake_common::reject;
use kbake_common::scratch::Scratch;
use kbake_common::transfers::Transfers;
use kbake_release::{Destination, Item};

use super::inventory::Source;
use super::stored_build::StoredBuild;
use crate::printer::Printer;

/// A temporary folder with files of an image, each of which has its digest from `release.json`.
pub(super) struct DownloadedImage<'a> {
    build: &'a StoredBuild<'a>,
    /// The start of the key of each of the image's files.
    prefix: String,
    folder: Scratch,
}

impl<'a> DownloadedImage<'a> {
    /// Downloads only `image.json`, of the image `name` with this `version` of Kubernetes.
    pub(super) async fn describe(
        build: &'a StoredBuild<'a>,
        version: &str,
        name: &str,
    ) -> Result<Self> {
        let prefix = format!("{version}/{}/images/{name}/", build.record.build);
        let image = Self { build, prefix, folder: Scratch::for_large_files()? };
        image.download(Image::FILE).await?;
        Ok(image)
    }

    /// Downloads the disk in its smallest format. kbake restores the raw disk from any of them.
    pub(super) async fn add_disk(&self) -> Result<()> {
        let image = Image::load(self.path())?;
        let smallest = image.formats.iter().min_by_key(|format| format.size);
        self.download(smallest.map_or(&image.disk.file, |format| &format.file)).await
    }

    pub(super) fn path(&self) -> &Path {
        self.folder.path()
    }

    async fn download(&self, name: &str) -> Result<()> {
        let key = format!("{}{name}", self.prefix);
        let is_wanted = |item: &&Item| item.key == key && !name.contains('/');
        let item = self.build.record.items().find(is_wanted);
        let item = item.with_context(|| format!("release.json does not list {key}"))?;
        let path = self.path().join(name);
        if !path.exists() {
            self.build.store().download(item, fs_err::File::create(path)?.file()).await?;
        }
        Ok(())
    }
}

/// The folder of an image that a user has named, by its path or by its address in a bucket.
pub(crate) enum ImageFolder {
    Local(PathBuf),
    Downloaded(Scratch),
}

impl ImageFolder {
    /// Downloads the image if `argument` is `SCHEME://BUCKET/PREFIX/VERSION/BUILD/images/NAME`.
    pub(crate) async fn open(argument: &Path, printer: &Printer) -> Result<Self> {
        let Some(address) = argument.to_str().filter(|text| text.contains("://")) else {
            return Ok(Self::Local(argument.to_owned()));
        };
        let segments = Vec::from_iter(address.trim_end_matches('/').rsplitn(5, '/'));
        let [name, "images", id, version, store] = segments[..] else {
            reject!("the address is not that of an image in a store";
                "write it like s3://BUCKET/PREFIX/VERSION/BUILD/images/NAME");
        };
        let store = store.parse::<Destination>().context("cannot read the address").invalid()?;
        let transfers = Transfers::with_defaults(Arc::new(printer.clone()));
        let source = Source::open(&store, &transfers, &[]).await?;
        let build = StoredBuild::find(&source, id).await?;
        let images = &build.record.images;
        if !images.iter().any(|image| image.name == name && image.kubernetes == version) {
            let own = images.iter().map(|it| format!("{}/{id}/images/{}", it.kubernetes, it.name));
            reject!("the build has no image {name} of {version}";
                "its images are: {}", Vec::from_iter(own).join(", "));
        }
        let image = DownloadedImage::describe(&build, version, name).await?;
        image.add_disk().await?;
        Ok(Self::Downloaded(image.folder))
    }

    pub(crate) fn path(&self) -> &Path {
        match self {
            Self::Local(path) => path,
            Self::Downloaded(folder) => folder.path(),
        }
    }
}
