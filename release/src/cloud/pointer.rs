//! A pointer is the name under which users find the current image. It never moves backwards by accident.

use anyhow::Result;
use jiff::Timestamp;
use kbake_common::fail;

use super::label::{self, Label};
use crate::setting_names::ROLLBACK;

/// An image's version of Kubernetes and its own time, which order images in that order.
pub(super) type Edition<'a> = (&'a str, Timestamp);

/// Where a cloud keeps one pointer.
pub(super) trait PointerSlot {
    fn name(&self) -> &str;

    /// What it says, if it exists.
    async fn read(&self) -> Result<Option<String>>;

    /// What `value` names. Fails if that is no image's id at all.
    async fn look_up(&self, value: &str) -> Result<Pointee>;
}

pub(super) enum Pointee {
    Gone,
    /// An image that has no labels of kbake's.
    Foreign,
    Ours(Label),
}

/// Whether the pointer names anything but `id`. Fails if it may not be moved from there to `edition`.
pub(super) async fn must_move(
    slot: &impl PointerSlot,
    id: Option<&str>,
    edition: Edition<'_>,
    rollback: bool,
) -> Result<bool> {
    let Some(current) = slot.read().await? else { return Ok(true) };
    if Some(&*current) == id {
        return Ok(false);
    }
    if rollback {
        return Ok(true);
    }
    let name = slot.name();
    match slot.look_up(&current).await? {
        Pointee::Foreign => {
            fail!("{name} names {current}, which has no tags of kbake's to compare with";
            "{ROLLBACK} replaces it anyway")
        }
        Pointee::Ours(Label { kubernetes, created, .. })
            if is_older(edition, (&kubernetes, created)) =>
        {
            fail!("{name} names {current}, which is newer: Kubernetes {kubernetes} of {created}";
                "{ROLLBACK} moves it backwards")
        }
        // A pointer whose image is gone is of no use to anyone as it is.
        Pointee::Ours(_) | Pointee::Gone => Ok(true),
    }
}

fn is_older(one: Edition<'_>, other: Edition<'_>) -> bool {
    (label::version(one.0), one.1) < (label::version(other.0), other.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_orders_images_and_then_their_time() {
        let rising = [
            ("v1.9.0", 9),
            ("v1.32.0-rc.1", 8),
            ("v1.32.0+b", 1),
            ("v1.32.0+a", 2),
            ("v1.32.10", 0),
        ];
        let rising = rising.map(|(version, time)| (version, Timestamp::from_second(time).unwrap()));
        for (a, b) in (0..5).flat_map(|a| (0..5).map(move |b| (a, b))) {
            assert_eq!(is_older(rising[a], rising[b]), a < b, "{a} {b}");
        }
    }
}
