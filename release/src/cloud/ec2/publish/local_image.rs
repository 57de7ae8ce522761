//! What one run publishes: the image, its disk, and the verdict on that disk.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use kbake_common::digest::Digest;
use kbake_common::error::Report;
use kbake_common::image::{Features, Image};
use kbake_common::task::blocking;

use super::disk::Disk;
use crate::cloud::ec2::model::{ImageSpec, Traits};
use crate::cloud::ec2::{Publication, Publish, Published, Region, names};
use crate::cloud::label;

pub(super) struct LocalImage<'a> {
    pub(super) options: &'a Publish,
    pub(super) image: Image,
    pub(super) disk: Arc<Disk>,
    name: String,
    features: Features,
    verdict: Shared<BoxFuture<'static, Result<(), Report>>>,
}

impl<'a> LocalImage<'a> {
    /// Makes the checks that are quick, and starts to hash the disk.
    pub(super) fn start(options: &'a Publish, raw_disk: Option<PathBuf>) -> Result<Self> {
        options.validate()?;
        let image = Image::load(&options.image_dir)?;
        let path = raw_disk.unwrap_or_else(|| options.image_dir.join(&image.disk.file));
        let disk = Arc::new(Disk::open(&path, &image.disk, options.all_blocks)?);
        let name = options.name.clone().unwrap_or_else(|| names::default_name(&image));

        let hashed = disk.clone();
        let verdict =
            blocking(move || hashed.verify()).map(|it| it.map_err(|error| Report::from(&error)));
        let verdict = verdict.boxed().shared();
        tokio::spawn(verdict.clone());
        Ok(Self {
            options,
            image,
            disk,
            name,
            features: Image::load(&options.image_dir)?.features,
            verdict,
        })
    }

    /// Waits until the disk is known to match its digest. Only blocks are sent before that.
    pub(super) async fn verified(&self) -> Result<()> {
        self.verdict.clone().await?;
        self.disk.check_untouched()
    }

    pub(super) fn blocks(&self) -> u64 {
        self.disk.blocks.len() as u64
    }

    /// Tells apart two uploads of one disk that send different blocks.
    pub(super) fn upload_id(&self) -> String {
        let indexes = Vec::from_iter(self.disk.blocks.iter().flat_map(|index| index.to_be_bytes()));
        Digest::of(indexes).hex()[..16].to_owned()
    }

    pub(super) fn spec(&self, region: &Region) -> ImageSpec {
        let Self { options, image, name, .. } = self;
        let mut tags = label::tags(image, name);
        let blocks = if options.all_blocks { "all" } else { "used" };
        let own = [
            ("Name", &**name),
            (label::NVME, &image.hardware.nvme.to_string()),
            (label::BLOCKS, blocks),
        ];
        tags.extend(own.map(|(key, value)| (key.to_owned(), value.to_owned())));
        tags.extend(options.tags.iter().map(|tag| tag.pair()));
        let description = format!(
            "Kubernetes {} on {}, with {} {}. Log in as {}.",
            image.kubernetes.version,
            image.distro,
            image.runtime.name,
            image.runtime.version,
            image.user
        );
        ImageSpec {
            name: name.clone(),
            // EC2 takes no more, and nothing else.
            description: description.chars().filter(char::is_ascii).take(255).collect(),
            traits: Traits::of(image),
            secure_boot: self.features.secure_boot,
            gibibytes: self.disk.gibibytes(),
            encrypt: options.encrypts(),
            kms_key: options.kms_key(region).map(str::to_owned),
            tags,
        }
    }

    pub(super) fn publication(&self, regions: BTreeMap<Region, Published>) -> Publication {
        Publication {
            format: Publication::FORMAT,
            name: self.name.clone(),
            digest: self.image.disk.digest,
            kubernetes: self.image.kubernetes.version.clone(),
            created: self.image.created,
            regions,
        }
    }
}
