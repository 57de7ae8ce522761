//! Chooses what pruning removes from one region.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::label::{self, Label};

/// No upload takes this long.
const ABANDONED: Duration = Duration::from_hours(24);

/// What to remove. An image goes only if both `keep` and `older_than` let it.
#[derive(Debug, Clone)]
pub struct Prune {
    /// How many of the newest stay in each family: region, distro, minor version and architecture.
    pub keep: usize,
    /// Counted from the image's creation in the cloud.
    pub older_than: Duration,
    /// Removes what is shared or public too.
    pub include_shared: bool,
    /// Only plans.
    pub dry_run: bool,
}

/// What became of an image or a snapshot.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fate {
    /// It stays.
    Kept,
    /// The plan for `Removed`.
    ToRemove,
    /// It is gone.
    Removed,
    /// See the error.
    Failed,
}

impl Fate {
    /// The word for a table.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Kept => "kept",
            Self::ToRemove => "to remove",
            Self::Removed => "removed",
            Self::Failed => "failed",
        }
    }
}

/// One of kbake's images, with all that bears on its fate.
pub(super) struct Candidate<'a, I> {
    pub(super) image: &'a I,
    pub(super) id: &'a str,
    pub(super) label: Label,
    /// When the cloud made it.
    pub(super) registered: Option<Timestamp>,
    pub(super) is_available: bool,
    pub(super) usage: Usage,
}

/// Why someone may still need an image, or what is left of an upload.
pub(super) struct Usage {
    /// What holds it, such as `protected` or `named by i-1234`.
    pub(super) hold: Option<String>,
    /// `public` or `shared`, if others may use it.
    pub(super) sharing: Option<&'static str>,
}

pub(super) struct Decision {
    /// `Kept` or `ToRemove`.
    pub(super) fate: Fate,
    pub(super) reason: String,
}

impl Decision {
    fn keep(reason: impl Into<String>) -> Self {
        Self { fate: Fate::Kept, reason: reason.into() }
    }
}

impl Prune {
    /// A decision on each image, family by family and the newest first.
    pub(super) fn decide<'a, I>(
        &self,
        images: Vec<Candidate<'a, I>>,
        now: Timestamp,
    ) -> Vec<(&'a I, Decision)> {
        let mut decisions = Vec::new();
        for family in families(images) {
            let mut places = self.keep;
            for Candidate { image, registered, is_available, usage, .. } in family {
                // An image that cannot be launched takes no place from one that can.
                let decision = if is_available && places > 0 {
                    places -= 1;
                    Decision::keep(format!("among the newest {}", self.keep))
                } else if !is_older(registered, self.older_than, now) {
                    Decision::keep("not old enough")
                } else {
                    self.remove_unless_used(usage, "old, and not in use")
                };
                decisions.push((image, decision));
            }
        }
        decisions
    }

    /// The decision on an upload that began at `started`, and has not become an image.
    pub(super) fn decide_upload(
        &self,
        started: Option<Timestamp>,
        usage: Usage,
        now: Timestamp,
    ) -> Decision {
        if !is_older(started, ABANDONED, now) {
            return Decision::keep("may still be resumed");
        }
        self.remove_unless_used(usage, "abandoned")
    }

    fn remove_unless_used(&self, usage: Usage, reason: &str) -> Decision {
        match usage {
            Usage { hold: Some(hold), .. } => Decision::keep(hold),
            Usage { sharing: Some(sharing), .. } if !self.include_shared => Decision::keep(sharing),
            _ => Decision { fate: Fate::ToRemove, reason: reason.to_owned() },
        }
    }
}

/// What has no known time is never old.
fn is_older(time: Option<Timestamp>, age: Duration, now: Timestamp) -> bool {
    let elapsed = time.and_then(|time| Duration::try_from(now.duration_since(time)).ok());
    elapsed.is_some_and(|elapsed| elapsed >= age)
}

/// The images by distro, minor version and architecture, each family's newest first.
fn families<I>(mut images: Vec<Candidate<'_, I>>) -> Vec<Vec<Candidate<'_, I>>> {
    images.sort_by_cached_key(|it| {
        Reverse((it.label.created, label::version(&it.label.kubernetes), it.registered, it.id))
    });
    let mut families = BTreeMap::<_, Vec<_>>::new();
    for image in images {
        let Label { distro, kubernetes, architecture, .. } = image.label.clone();
        let minor = Vec::from_iter(kubernetes.split('.').take(2)).join(".");
        families.entry((distro, minor, architecture)).or_default().push(image);
    }
    families.into_values().collect()
}
