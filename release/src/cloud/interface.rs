//! What a cloud supplies, so that an image can be published to it.

use anyhow::Result;

/// One region of a cloud that has passed its checks for one image.
///
/// A call that is cut short must leave only what a later run can find by its labels.
pub(super) trait Target {
    /// A machine image, as the cloud describes it.
    type Image: Clone;
    /// The ids of what has been made so far, which are reported even after a failure.
    type Ids: Default;

    /// Sorts first the region that the others are best copied from.
    fn rank(&self) -> impl Ord;

    /// The image that an earlier run left.
    fn found(&self) -> Option<&Self::Image>;

    /// Whether machines can be started from `image`.
    fn is_available(image: &Self::Image) -> bool;

    /// Notes the ids of `image`.
    fn note(image: &Self::Image, ids: &mut Self::Ids);

    /// Waits until the disk is known to match its digest.
    async fn disk_verified(&self) -> Result<()>;

    /// Makes an image of the disk, going on from what an earlier run sent, and waits for it.
    async fn import(&self, ids: &mut Self::Ids) -> Result<Self::Image>;

    /// Copies the `image` of the region `source`, and waits for the copy.
    async fn copy(
        &self,
        source: &Self,
        image: &Self::Image,
        ids: &mut Self::Ids,
    ) -> Result<Self::Image>;

    /// Waits until the image that was [found](Self::found) is available.
    async fn adopt(&self, ids: &mut Self::Ids) -> Result<Self::Image>;

    /// Whether a trial is asked for that `image` has not passed yet.
    fn lacks_trial(&self, image: &Self::Image) -> bool;

    /// Starts a machine from `image`. If that goes well, it marks the image as tested.
    async fn try_out(&self, image: &Self::Image) -> Result<()>;

    /// Gives `image` the tags and the audience that it lacks, and says whether it lacked any.
    async fn share(&self, image: &Self::Image, dry_run: bool) -> Result<bool>;

    /// Removes what failed or killed runs left of this same image.
    async fn sweep(&self, image: &Self::Image) -> Result<()>;
}
