//! Moves a pointer to a published image.

use anyhow::Result;
use kbake_common::fail;

use super::images::Images;
use super::interface::{Cloud, CloudImage};
use super::publication::{Publication, Published};
use crate::cloud::State;
use crate::cloud::pointer::{self, Edition, Pointee, PointerSlot};

impl Images {
    /// The pointer that is to lead to the image called `name`, if one is asked for.
    pub fn pointer(&self, name: &str) -> Option<String> {
        self.places.first()?.pointer(name)
    }

    /// Moves the pointer in each place that neither failed nor was withheld, and notes there that
    /// it did, or why not. Only `rollback` lets it move to an older image, or away from another maker's.
    pub async fn point(&self, publication: &mut Publication, rollback: bool, dry_run: bool) {
        let edition = (&*publication.kubernetes, publication.created);
        for cloud in &self.places {
            let Some(result) = publication.places.get_mut(cloud.place()) else { continue };
            let Some(pointer) = result.name.as_ref().and_then(|name| cloud.pointer(name)) else {
                continue;
            };
            if matches!(result.state, State::Failed | State::Withheld) {
                continue;
            }
            let step = Move { cloud: &**cloud, pointer: &pointer, edition, rollback, dry_run };
            if let Err(error) = step.make(result).await {
                result.fail(&error.context(format!("cannot move {pointer} in {}", cloud.place())));
            }
        }
    }
}

struct Move<'a> {
    cloud: &'a dyn Cloud,
    pointer: &'a str,
    edition: Edition<'a>,
    rollback: bool,
    dry_run: bool,
}

impl Move<'_> {
    async fn make(&self, result: &mut Published) -> Result<()> {
        let (all, id) = (self.cloud.images().await?, result.id.as_deref());
        if must_move(self.pointer, &all, id, self.edition, self.rollback).await? {
            if self.dry_run {
                if result.state == State::Present {
                    result.state = State::ToUpdate;
                }
                return Ok(());
            }
            // The result may have been stored for a long time.
            let Some(image) = all.iter().find(|it| Some(&*it.id) == id && it.is_available()) else {
                fail!("the image is not available"; "publish it again");
            };
            self.cloud.point(self.pointer, image, &all).await?;
            result.state = result.state.changed();
        }
        result.pointer = Some(self.pointer.to_owned());
        Ok(())
    }
}

/// Whether `pointer` leads to anything but the image `id`. Fails if it may not be moved from there.
pub(super) async fn must_move(
    pointer: &str,
    all: &[CloudImage],
    id: Option<&str>,
    edition: Edition<'_>,
    rollback: bool,
) -> Result<bool> {
    // A move of a Glance tag that was cut short leaves it on two images.
    let holders =
        Vec::from_iter(all.iter().filter(|it| it.pointers.iter().any(|it| it == pointer)));
    let mut must_move = holders.is_empty();
    for image in holders {
        must_move |= pointer::must_move(&Holder { pointer, image }, id, edition, rollback).await?;
    }
    Ok(must_move)
}

/// A pointer that is known to lead to `image`.
struct Holder<'a> {
    pointer: &'a str,
    image: &'a CloudImage,
}

impl PointerSlot for Holder<'_> {
    fn name(&self) -> &str {
        self.pointer
    }

    async fn read(&self) -> Result<Option<String>> {
        Ok(Some(self.image.id.clone()))
    }

    async fn look_up(&self, _: &str) -> Result<Pointee> {
        Ok(self.image.label().map_or(Pointee::Foreign, Pointee::Ours))
    }
}
