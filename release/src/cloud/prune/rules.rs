//! Decides which images and uploads of one place are removed. It makes no calls.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::family::Family;
use crate::cloud::cloud_image::{CloudImage, Readiness};
use crate::cloud::label::{self, TrialState};

/// An upload, import or trial that has not finished after this long never will.
const ABANDONED_AFTER: Duration = Duration::from_hours(24);

/// What to remove. An image is removed only if neither `keep` nor `older_than` protects it.
#[derive(Debug, Clone)]
pub struct PruneRules {
    /// How many of the newest images to keep for each distro, minor version, architecture and variant.
    pub keep: usize,
    /// Keeps whatever the cloud created more recently than this.
    pub older_than: Duration,
    /// Also removes what is shared or public.
    pub include_shared: bool,
    /// Only reports what would be removed.
    pub dry_run: bool,
}

/// One of kbake's images or uploads, and the reasons why someone may still need it.
pub(super) struct Candidate<'a> {
    image: &'a CloudImage,
    /// A pointer, machine or template that names it or one of its snapshots.
    user: Option<&'a String>,
    /// How other accounts can use it, such as `public`.
    sharing: Option<&'static str>,
}

impl<'a> Candidate<'a> {
    pub(super) fn new(
        image: &'a CloudImage,
        users: &'a BTreeMap<String, String>,
        sharing: Option<&'static str>,
    ) -> Self {
        let mut ids = [&image.id].into_iter().chain(&image.snapshots);
        let user =
            image.pointers.first().or_else(|| ids.find_map(|id| users.get(&id.to_lowercase())));
        Self { image, user, sharing }
    }
}

/// What to do with a candidate, and the reason to show the user.
pub(super) enum Decision {
    Keep(String),
    /// It would be removed if it were private.
    KeepShared(String),
    Remove(String),
}

impl PruneRules {
    /// Decides on the images, family by family and the newest first, and then on the uploads.
    pub(super) fn decide<'a>(
        &self,
        images: Vec<Candidate<'a>>,
        uploads: Vec<Candidate<'a>>,
        now: Timestamp,
    ) -> Vec<(&'a CloudImage, Decision)> {
        let mut decisions = Vec::new();
        for family in families(images) {
            decisions.extend(self.decide_family(&family, now));
        }
        for upload in uploads {
            let decision = if is_older(upload.image, ABANDONED_AFTER, now) {
                self.remove_if_old_and_unused(&upload, "abandoned", now)
            } else {
                Decision::Keep("may still be resumed".into())
            };
            decisions.push((upload.image, decision));
        }
        decisions
    }

    fn decide_family<'a>(
        &self,
        newest_first: &[Candidate<'a>],
        now: Timestamp,
    ) -> Vec<(&'a CloudImage, Decision)> {
        let usable =
            newest_first.iter().map(|candidate| candidate.image).filter(|image| is_usable(image));
        let newest = Vec::from_iter(usable.clone().take(self.keep).map(|image| &image.id));
        // kbake 0.2.0 did not mark failed images, so the newest may all be failures that look untested.
        let newest_tested = usable
            .filter(|image| self.keep > 0 && image.trial_state() == TrialState::Passed)
            .map(|image| &image.id)
            .next();

        let decide = |candidate: &Candidate<'a>| {
            let image = candidate.image;
            let is_unfinished = image.readiness == Readiness::Pending
                || image.trial_state() == TrialState::Pending
                || image.trial_state() == TrialState::Passed && is_kept_from_users(image);
            let decision = if newest.contains(&&image.id) {
                Decision::Keep(format!("among the newest {}", self.keep))
            } else if newest_tested == Some(&image.id) {
                Decision::Keep("the newest that has passed a trial".into())
            } else if is_unfinished && !is_older(image, ABANDONED_AFTER, now) {
                Decision::Keep("pending".into())
            } else {
                self.remove_if_old_and_unused(candidate, "old, and not in use", now)
            };
            (image, decision)
        };
        newest_first.iter().map(decide).collect()
    }

    fn remove_if_old_and_unused(
        &self,
        candidate: &Candidate<'_>,
        reason: &str,
        now: Timestamp,
    ) -> Decision {
        if !is_older(candidate.image, self.older_than, now) {
            Decision::Keep("not old enough".into())
        } else if candidate.image.protected {
            Decision::Keep("protected".into())
        } else if let Some(user) = candidate.user {
            Decision::Keep(format!("named by {user}"))
        } else if let Some(sharing) = candidate.sharing.filter(|_| !self.include_shared) {
            Decision::KeepShared(sharing.into())
        } else {
            Decision::Remove(reason.into())
        }
    }
}

/// Whether users could run nodes on `image`. Only such an image counts towards `keep`.
fn is_usable(image: &CloudImage) -> bool {
    image.is_available() && image.trial_state().objection().is_none() && !is_kept_from_users(image)
}

/// Whether `image` is still hidden or under its temporary name, as it is until a publish after its trial.
fn is_kept_from_users(image: &CloudImage) -> bool {
    image.hidden_for_trial || image.name.starts_with(label::TEMPORARY_PREFIX)
}

/// An image whose creation time the cloud does not give is never old.
fn is_older(image: &CloudImage, age: Duration, now: Timestamp) -> bool {
    let elapsed =
        image.registered.and_then(|time| Duration::try_from(now.duration_since(time)).ok());
    elapsed.is_some_and(|elapsed| elapsed >= age)
}

/// Groups the images by [`Family`], with the newest of each family first.
fn families(images: Vec<Candidate<'_>>) -> Vec<Vec<Candidate<'_>>> {
    let labelled =
        images.into_iter().filter_map(|candidate| Some((candidate.image.label()?, candidate)));
    let mut images = Vec::from_iter(labelled);
    images.sort_by_cached_key(|(label, Candidate { image, .. })| {
        Reverse((
            label.created,
            label::version(&label.kubernetes),
            image.registered,
            image.id.clone(),
        ))
    });
    let mut families = BTreeMap::<_, Vec<_>>::new();
    for (label, candidate) in images {
        families.entry(Family::of(candidate.image, &label)).or_default().push(candidate);
    }
    families.into_values().collect()
}
