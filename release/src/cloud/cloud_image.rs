//! A machine image as its cloud lists it, in terms that are the same for every cloud.

use jiff::Timestamp;
use kbake_common::digest::Digest;

use super::label::{Label, Tags, TrialState};

/// A machine image, or an upload that has not become one.
#[derive(Debug, Clone, Default)]
pub(super) struct CloudImage {
    pub(super) id: String,
    pub(super) name: String,
    /// The part of the name before the version number. Only Azure fills this in.
    pub(super) definition: Option<String>,
    pub(super) readiness: Readiness,
    /// The state in the cloud's own words, such as `active`.
    pub(super) state: String,
    pub(super) tags: Tags,
    /// When the cloud created it.
    pub(super) registered: Option<Timestamp>,
    /// The pointers that lead to it, in a cloud that lists them with the image.
    pub(super) pointers: Vec<String>,
    /// Whether the user has protected it from removal.
    pub(super) protected: bool,
    /// Whether kbake has hidden it for its trial, and it still is hidden. Only OpenStack fills this in.
    pub(super) hidden_for_trial: bool,
    /// The snapshots that hold its disk, in a cloud that keeps them apart from the image.
    pub(super) snapshots: Vec<String>,
    /// Whether everyone may use it. Only EC2 fills this in.
    pub(super) public: bool,
    /// When it is, or was, deprecated. Only EC2 fills this in.
    pub(super) deprecated: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) enum Readiness {
    /// Machines can be started from it.
    Available,
    #[default]
    Pending,
    /// Its import has failed, so publishing may remove it and import the disk again.
    Failed,
}

impl CloudImage {
    /// What kbake's tags say of it, or `None` if kbake did not publish it.
    pub(super) fn label(&self) -> Option<Label> {
        Label::read(&self.tags)
    }

    pub(super) fn is_available(&self) -> bool {
        self.readiness == Readiness::Available
    }

    /// Whether kbake made it from the disk that has this digest.
    pub(super) fn holds_disk(&self, digest: Digest) -> bool {
        self.label().is_some_and(|label| label.digest == digest)
    }

    pub(super) fn has_pointer(&self, pointer: &str) -> bool {
        self.pointers.iter().any(|name| name == pointer)
    }

    pub(super) fn trial_state(&self) -> TrialState {
        TrialState::read(&self.tags)
    }

    /// A copy that lists only the snapshots that can be removed with it, as none of `others` uses them.
    pub(super) fn without_snapshots_of(&self, others: &[Self]) -> Self {
        let is_used_by_another = |snapshot: &String| {
            others.iter().any(|other| other.id != self.id && other.snapshots.contains(snapshot))
        };
        let mut image = self.clone();
        image.snapshots.retain(|snapshot| !is_used_by_another(snapshot));
        image
    }
}
