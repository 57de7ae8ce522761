//! The calls that each cloud supplies.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use async_trait::async_trait;
use kbake_common::fail;
use kbake_common::image::Image;

use super::cloud_image::CloudImage;
use super::label::Tags;
use super::local_image::{LocalImage, Publish};
use super::trial::Machines;

/// One place that keeps images: a region of EC2 or OpenStack, a project of GCE, or a gallery of Azure.
///
/// Each call that changes something must be safe to repeat, as kbake may be killed or lose a reply.
#[async_trait]
pub(super) trait Cloud: Send + Sync {
    /// The name of the region, project or gallery.
    fn place(&self) -> &str;

    /// Tells this place from others of the same name, in another account or installation. It makes no call.
    fn account(&self) -> Option<String> {
        None
    }

    /// All of the account's own images, including those that kbake did not publish.
    async fn images(&self) -> Result<Vec<CloudImage>>;

    /// Fails if the credentials are refused, or if a bucket or region that publishing needs is missing.
    async fn check_access(&self) -> Result<()>;

    /// Fails if the cloud would refuse to share one more image beside those that are `there`.
    async fn check_sharing(&self, _there: &[CloudImage]) -> Result<()> {
        Ok(())
    }

    /// Prepares the local disk for an import. An error is the disk's fault, and not the cloud's.
    async fn prepare_disk(&self, local: &LocalImage<'_>) -> Result<()> {
        local.disk().await.map(drop)
    }

    /// The name for the new image, given the images that are `there`. Fails if the image conflicts
    /// with what the cloud has, such as another family in GCE or another definition in Azure.
    async fn name_for(&self, options: &Publish, there: &[CloudImage]) -> Result<String>;

    /// The image's name, in a cloud whose result file states one name for all places.
    fn common_name(&self, _image: &Image) -> Option<String> {
        None
    }

    /// The image that an earlier run made of the same disk under `name`. Fails if another has that name.
    async fn find_earlier(
        &self,
        local: &LocalImage<'_>,
        name: &str,
        there: &[CloudImage],
    ) -> Result<Option<CloudImage>> {
        let named = there.iter().filter(|image| image.name == name);
        let digest = local.options.image.disk.digest;
        if let Some(other) = named.clone().find(|image| !image.holds_disk(digest)) {
            fail!("the name {name} is taken by {}, which holds another disk", other.id;
                "choose another name, or remove that image");
        }
        Ok(named.min_by_key(|image| (!image.is_available(), image.registered)).cloned())
    }

    /// Makes a private image of the disk, and waits until it is available.
    async fn import(&self, local: &LocalImage<'_>, name: &str) -> Result<CloudImage>;

    /// Completes the pending image that an earlier run left. The default suits an `import` that finds it by itself.
    async fn resume_import(&self, local: &LocalImage<'_>, name: &str) -> Result<CloudImage> {
        self.import(local, name).await
    }

    /// How many blocks `import` sends, in a cloud that takes a disk block by block.
    fn blocks_to_upload(&self, _image: &Image) -> Option<u64> {
        None
    }

    /// Gives an existing image the boot settings that it lacks, before any trial. Returns whether it lacked any.
    async fn repair(&self, _image: &CloudImage, _dry_run: bool) -> Result<bool> {
        Ok(false)
    }

    /// `Some` in a cloud that can copy an image between regions. Elsewhere each place gets an import.
    fn copier(&self) -> Option<&dyn Copier> {
        None
    }

    /// `Some` in a cloud that cannot hide an image from look-ups by name while it waits for its trial.
    fn renamer(&self) -> Option<&dyn Renamer> {
        None
    }

    /// Fails if no machine could be started for a trial of the image that is about to be imported.
    async fn check_trial(&self, local: &LocalImage<'_>, name: &str) -> Result<()> {
        self.machines(&local.tags(name)).await.map(drop)
    }

    /// Chooses the machine type and network for a trial of the image that has these `tags`.
    async fn machines<'a>(&'a self, tags: &Tags) -> Result<Box<dyn Machines + 'a>>;

    /// Adds tags to `image`, or changes their values.
    async fn tag(&self, image: &CloudImage, tags: &Tags) -> Result<()>;

    /// The tags that the user wants on each image.
    fn users_tags(&self) -> Tags;

    /// Makes `image` usable by the accounts and regions that the user asked for. Returns whether any was missing.
    async fn share(&self, image: &CloudImage, dry_run: bool) -> Result<bool>;

    /// Removes the staging upload of `image`, and whatever failed imports of it have left behind.
    async fn sweep(&self, image: &CloudImage) -> Result<()>;

    /// The pointer that is to lead to the image called `name`, if the user wants one.
    fn pointer(&self, name: &str) -> Option<String>;

    /// The images that `pointer` leads to now. An interrupted move of a Glance tag leaves it on two.
    async fn pointed_at(&self, pointer: &str, all: &[CloudImage]) -> Result<Vec<CloudImage>> {
        Ok(all.iter().filter(|image| image.has_pointer(pointer)).cloned().collect())
    }

    /// Makes `pointer` lead to `image`, and to no other of `all` the images.
    async fn point(&self, pointer: &str, image: &CloudImage, all: &[CloudImage]) -> Result<()>;

    /// For each image or snapshot in use, by its id in lower case, one machine or template that names it.
    async fn users(&self) -> Result<BTreeMap<String, String>>;

    /// How other accounts can use `image`, such as `public` or `shared`, or `None` if it is private.
    async fn sharing(&self, image: &CloudImage) -> Result<Option<&'static str>>;

    /// The disks and snapshots that kbake has uploaded, and that belong to no image.
    async fn uploads(&self) -> Result<Vec<CloudImage>> {
        Ok(Vec::new())
    }

    /// The ids of the snapshots that have kbake's label. No other snapshot is removed with its image.
    async fn labelled_snapshots(&self) -> Result<BTreeSet<String>> {
        Ok(BTreeSet::new())
    }

    /// Removes an image or an upload with its snapshots, if it is still there.
    async fn remove(&self, image: &CloudImage) -> Result<()>;
}

/// Copies an image into this region from another, which is quicker than a second import.
#[async_trait]
pub(super) trait Copier: Send + Sync {
    /// Images can be copied only between regions of the same group, such as one partition of AWS.
    fn group(&self) -> &str;

    /// Whether copies from this region would differ from what the user asked for.
    async fn is_poor_source(&self) -> Result<bool>;

    /// Copies `image` here from the region `source`, and waits until the copy is available.
    async fn copy(
        &self,
        local: &LocalImage<'_>,
        source: &str,
        image: &CloudImage,
    ) -> Result<CloudImage>;
}

/// Gives an image its real name once it has passed its trial under a temporary one.
#[async_trait]
pub(super) trait Renamer: Send + Sync {
    /// Makes a second image of the disk of `tested`, with this `name` and these `tags` of kbake's,
    /// and waits until it is available. The caller then removes `tested`.
    async fn publish_as(
        &self,
        local: &LocalImage<'_>,
        tested: &CloudImage,
        name: &str,
        tags: &Tags,
    ) -> Result<CloudImage>;
}
