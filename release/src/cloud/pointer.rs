//! Moves a pointer: the name under which users find the current image, such as an SSM parameter.

use anyhow::{Context, Result};
use futures_util::future::join_all;
use kbake_common::fail;

use super::cloud_image::CloudImage;
use super::images::Images;
use super::interface::Cloud;
use super::label::{self, Label};
use super::local_image::Overrides;
use super::publication::{PlaceResult, Publication};
use super::state::State;
use crate::setting_names::{IGNORE_FAILED_CHECKS, RETARGET_POINTER, ROLLBACK};

impl Images {
    /// The pointer that is to lead to the image called `name`, if the user wants one.
    pub fn pointer(&self, name: &str) -> Option<String> {
        self.places.first()?.pointer(name)
    }

    /// Moves the pointer in each place where the image is published, and adds the outcome to `publication`.
    pub async fn point(&self, publication: &mut Publication, overrides: Overrides, dry_run: bool) {
        let moves = publication.places.iter_mut().map(async |(place, result)| {
            let Some(cloud) = self.places.iter().find(|cloud| cloud.place() == place) else {
                return;
            };
            let Some(pointer) = result.name.as_ref().and_then(|name| cloud.pointer(name)) else {
                return;
            };
            if let Err(error) = move_pointer(&**cloud, &pointer, result, overrides, dry_run).await {
                result.fail(&error.context(format!("cannot move {pointer} in {place}")));
            }
        });
        join_all(moves).await;
    }

    /// Moves the pointer to the image `id`, which is called `name`, in each place.
    pub async fn point_at(
        &self,
        id: &str,
        name: &str,
        overrides: Overrides,
        dry_run: bool,
    ) -> Result<()> {
        for cloud in &self.places {
            let Some(pointer) = cloud.pointer(name) else { continue };
            let id = Some(id.to_owned());
            let mut result = PlaceResult { state: State::Present, id, ..PlaceResult::default() };
            let moved = move_pointer(&**cloud, &pointer, &mut result, overrides, dry_run).await;
            moved.with_context(|| format!("cannot move {pointer} in {}", cloud.place()))?;
        }
        Ok(())
    }
}

async fn move_pointer(
    cloud: &dyn Cloud,
    pointer: &str,
    result: &mut PlaceResult,
    overrides: Overrides,
    dry_run: bool,
) -> Result<()> {
    use State::{Copied, Present, ToUpdate, Updated, Uploaded};
    let (Present | Uploaded | Copied | Updated | ToUpdate, Some(id)) = (result.state, &result.id)
    else {
        return Ok(());
    };
    // The image is looked up again, because a release moves its pointers hours after publishing.
    let all = cloud.images().await?;
    let Some(image) = all.iter().find(|image| image.id == *id) else {
        fail!("{id} is not available"; "publish the image again");
    };
    let current = cloud.pointed_at(pointer, &all).await?;
    if must_move(pointer, &current, Some(id), image.label().as_ref(), overrides)? {
        // In a plan, an image that is still to be updated is not expected to be ready.
        if result.state == ToUpdate {
            return Ok(());
        }
        check_ready(image, overrides)?;
        if dry_run {
            result.state = ToUpdate;
            return Ok(());
        }
        cloud.point(pointer, image, &all).await?;
        result.state = result.state.changed();
    }
    result.pointer = Some(pointer.to_owned());
    Ok(())
}

fn check_ready(image: &CloudImage, overrides: Overrides) -> Result<()> {
    if !image.is_available() {
        fail!("{} is not available", image.id; "publish the image again");
    }
    if let Some(objection) = image.trial_state().objection()
        && !overrides.ignore_failed_checks
    {
        fail!("{} {objection}", image.id;
            "try it again with the `test` command, or point at it anyway with {IGNORE_FAILED_CHECKS}");
    }
    Ok(())
}

/// Whether `pointer`, which leads to the `current` images, has to move to reach the new image alone.
///
/// Fails if that move is not allowed. `new_id` is `None` if the new image is not imported yet.
pub(super) fn must_move(
    pointer: &str,
    current: &[CloudImage],
    new_id: Option<&str>,
    new: Option<&Label>,
    overrides: Overrides,
) -> Result<bool> {
    let to_leave = Vec::from_iter(current.iter().filter(|image| Some(&*image.id) != new_id));
    for image in &to_leave {
        check_move(pointer, image, new, overrides)?;
    }
    // An Azure version that has only a region's pointer is not yet the `latest` of the others.
    let is_only_regional =
        |image: &CloudImage| !image.pointers.is_empty() && !image.has_pointer(pointer);
    Ok(current.iter().all(is_only_regional) || !to_leave.is_empty())
}

fn check_move(
    pointer: &str,
    from: &CloudImage,
    new: Option<&Label>,
    overrides: Overrides,
) -> Result<()> {
    let id = &from.id;
    let (Some(old), Some(new)) = (from.label(), new) else {
        if overrides.rollback {
            return Ok(());
        }
        fail!("{pointer} names {id}, which has no tags of kbake's to compare with";
            "{ROLLBACK} replaces it anyway");
    };
    let platform = |label: &Label| format!("{} on {}", label.distro, label.architecture);
    if platform(&old) != platform(new) && !overrides.retarget_pointer {
        fail!("{pointer} names {id}, which is {}, and this image is {}", platform(&old), platform(new);
            "give each distro and architecture its own pointer, or move this one anyway with {RETARGET_POINTER}");
    }
    if is_older(new, &old) && !overrides.rollback {
        fail!("{pointer} names {id}, which is newer: Kubernetes {} of {}", old.kubernetes, old.created;
            "{ROLLBACK} moves it backwards");
    }
    Ok(())
}

/// Images are ordered by their version of Kubernetes, and within one version by their date.
fn is_older(one: &Label, other: &Label) -> bool {
    let order = |label: &Label| (label::version(&label.kubernetes), label.created);
    order(one) < order(other)
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use kbake_common::digest::Digest;

    use super::*;

    #[test]
    fn the_version_orders_images_and_then_their_date() {
        let rising = [
            ("v1.9.0", 9),
            ("v1.32.0-rc.1", 8),
            ("v1.32.0+b", 1),
            ("v1.32.0+a", 2),
            ("v1.32.10", 0),
        ];
        let rising = rising.map(|(version, second)| Label {
            digest: Digest::of(""),
            kubernetes: version.to_owned(),
            distro: String::new(),
            architecture: String::new(),
            created: Timestamp::from_second(second).unwrap(),
        });
        for (a, b) in (0..5).flat_map(|a| (0..5).map(move |b| (a, b))) {
            assert_eq!(is_older(&rising[a], &rising[b]), a < b, "{a} {b}");
        }
    }
}
