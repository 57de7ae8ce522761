//! What one run publishes.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use kbake_common::image::{Features, Image};
use kbake_common::size::GIB;
use kbake_common::task::blocking;
use tokio::sync::OnceCell;

use crate::cloud::label::{self, Tags};
use crate::cloud::trial;
use crate::store::content::Content;

/// The size of the disk, in whole gibibytes.
const SIZE: &str = "kbake:gibibytes";

/// On an image that is registered for Secure Boot.
const SECURE_BOOT: &str = "kbake:secure-boot";

/// One image, and how to publish it.
#[derive(Clone)]
#[non_exhaustive]
pub struct Publish {
    /// As its `image.json` describes it.
    pub image: Image,
    /// Those that it lists too.
    pub features: Features,
    /// Shares nothing until a machine has started well from the image.
    pub test: bool,
    /// How long that machine has to give its verdict.
    pub test_timeout: Duration,
    /// Lets the pointer move to an older image. Publishing only checks that move.
    pub rollback: bool,
    /// Publishes to the regions that pass their checks, though others do not.
    pub keep_going: bool,
    /// Makes every check, and changes nothing.
    pub dry_run: bool,
    open_disk: Arc<dyn Fn() -> Result<File> + Send + Sync>,
}

impl Publish {
    /// `open_disk` gives the disk in the cloud's format, checked against `image`. It is called at
    /// most once, on a thread that may block, and not at all if the cloud has the image already.
    pub fn new(image: Image, open_disk: impl Fn() -> Result<File> + Send + Sync + 'static) -> Self {
        let (features, test, rollback, keep_going, dry_run) = Default::default();
        let (test_timeout, open_disk) = (trial::TIME_LIMIT, Arc::new(open_disk));
        Self { image, features, test, test_timeout, rollback, keep_going, dry_run, open_disk }
    }
}

pub(in crate::cloud) struct LocalImage<'a> {
    pub(in crate::cloud) options: &'a Publish,
    disk: OnceCell<Content>,
}

impl<'a> LocalImage<'a> {
    pub(super) fn new(options: &'a Publish) -> Self {
        Self { options, disk: OnceCell::new() }
    }

    pub(in crate::cloud) async fn disk(&self) -> Result<&Content> {
        let open = self.options.open_disk.clone();
        self.disk.get_or_try_init(|| blocking(move || Content::of_open(open()?))).await
    }

    /// kbake's own tags, for the image called `name`.
    pub(in crate::cloud) fn tags(&self, name: &str) -> Tags {
        let image = &self.options.image;
        let mut tags = label::tags(image, name);
        tags.insert(SIZE.to_owned(), image.disk.size.div_ceil(GIB).to_string());
        tags.extend(
            self.options.features.secure_boot.then(|| (SECURE_BOOT.to_owned(), "true".to_owned())),
        );
        tags
    }
}

/// The size of a disk that holds the image with these `tags`.
pub(in crate::cloud) fn gibibytes(tags: &Tags) -> u64 {
    tags.get(SIZE).and_then(|size| size.parse().ok()).unwrap_or_default()
}

/// Whether a machine from the image with these `tags` is to ask for Secure Boot.
pub(in crate::cloud) fn has_secure_boot(tags: &Tags) -> bool {
    tags.contains_key(SECURE_BOOT)
}
