//! The calls that OpenStack, GCE and Azure each supply.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use jiff::Timestamp;
use kbake_common::fail;

use super::local_image::{LocalImage, Publish};
use crate::cloud::label::{Label, Tags};
use crate::cloud::trial::Machines;
use crate::setting_names::WAIT;
use crate::wait::until;

/// One place that keeps images: a region of OpenStack, a project of GCE, or a gallery of Azure.
///
/// Each call that changes something can be repeated after a kill, or after its reply was lost.
#[async_trait]
pub(in crate::cloud) trait Cloud: Send + Sync {
    fn place(&self) -> &str;

    /// All of the account's own, whether they are kbake's or not.
    async fn images(&self) -> Result<Vec<CloudImage>>;

    /// Fails if what publishing needs is not there, whatever the image.
    async fn check_access(&self) -> Result<()>;

    /// What the image is called here, beside those that are `there`. Fails if it cannot run here.
    async fn name_for(&self, options: &Publish, there: &[CloudImage]) -> Result<String>;

    /// Makes a private image of the disk, or goes on with an `unfinished` one, and waits for it.
    async fn import(
        &self,
        local: &LocalImage<'_>,
        name: &str,
        unfinished: Option<&CloudImage>,
    ) -> Result<CloudImage>;

    /// Makes the checks of a trial of an image with these `tags`.
    async fn machines<'a>(&'a self, tags: &Tags) -> Result<Box<dyn Machines + 'a>>;

    /// Adds or changes tags.
    async fn tag(&self, image: &CloudImage, tags: &Tags) -> Result<()>;

    /// The tags that the user wants on each image.
    fn users_tags(&self) -> &Tags;

    /// Gives `image` the audience that it lacks, and says whether it lacked any.
    async fn share(&self, image: &CloudImage, dry_run: bool) -> Result<bool>;

    /// Removes what carried the disk, once it has become `image`.
    async fn sweep(&self, image: &CloudImage) -> Result<()>;

    /// The pointer that is to lead to the image called `name`, if the user wants one.
    fn pointer(&self, name: &str) -> Option<String>;

    /// Makes `pointer` lead to `image` alone, of `all` that there are.
    async fn point(&self, pointer: &str, image: &CloudImage, all: &[CloudImage]) -> Result<()>;

    /// By an image's id in lower case, something that runs on it or would be started from it.
    async fn users(&self) -> Result<BTreeMap<String, String>>;

    /// `public` or `shared`, if others may use `image`.
    async fn sharing(&self, image: &CloudImage) -> Result<Option<&'static str>>;

    /// What kbake made to carry a disk, and is still there.
    async fn uploads(&self) -> Result<Vec<CloudImage>> {
        Ok(Vec::new())
    }

    /// Removes an image or an upload if it is there, and waits until it has gone.
    async fn remove(&self, image: &CloudImage) -> Result<()>;
}

#[derive(Debug, Clone)]
pub(in crate::cloud) struct CloudImage {
    pub(in crate::cloud) id: String,
    pub(in crate::cloud) name: String,
    pub(in crate::cloud) readiness: Readiness,
    /// The cloud's word for that.
    pub(in crate::cloud) state: String,
    pub(in crate::cloud) tags: Tags,
    /// When the cloud made it.
    pub(in crate::cloud) registered: Option<Timestamp>,
    /// Those that lead to it now.
    pub(in crate::cloud) pointers: Vec<String>,
    /// Against removal.
    pub(in crate::cloud) protected: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::cloud) enum Readiness {
    Available,
    Pending,
    /// No machine can ever have started from it, so it can be made anew.
    Failed,
}

impl CloudImage {
    pub(in crate::cloud) fn label(&self) -> Option<Label> {
        Label::read(&self.tags)
    }

    pub(in crate::cloud) fn is_available(&self) -> bool {
        self.readiness == Readiness::Available
    }
}

/// Looks until the cloud has finished `what`, which it is given `limit` for.
pub(in crate::cloud) async fn await_ready<T, F>(
    what: &str,
    limit: Duration,
    look: impl FnMut() -> F,
) -> Result<T>
where
    F: Future<Output = Result<Option<T>>>,
{
    let Some(ready) = until(limit, look).await? else {
        fail!("{what} has not finished after {} s", limit.as_secs();
            "the cloud goes on with it: run the command again, or raise {WAIT}");
    };
    Ok(ready)
}
