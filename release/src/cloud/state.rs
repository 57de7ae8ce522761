//! What publishing did in one place.

use serde::{Deserialize, Serialize};
use strum::Display;

/// What was done in a place, or in a dry run what would be done.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "lowercase")]
pub enum State {
    /// The image was there, and needed no change.
    Present,
    /// The image was made from the disk.
    Uploaded,
    /// The image was copied from another region.
    Copied,
    /// The image was there, and was waited for, tested, tagged, shared, deprecated or pointed at.
    Updated,
    /// The image would be made from the disk.
    #[strum(to_string = "to upload")]
    ToUpload,
    /// The image would be copied from another region.
    #[strum(to_string = "to copy")]
    ToCopy,
    /// The image is there, and would be changed.
    #[strum(to_string = "to update")]
    ToUpdate,
    /// Nothing was done, because another place failed its checks or its trial.
    #[default]
    Withheld,
    /// Publishing failed, and the result has the error.
    Failed,
}

impl State {
    /// The state after one more change: `Present` becomes `Updated`, and the others stay.
    pub(super) fn changed(self) -> Self {
        if self == Self::Present { Self::Updated } else { self }
    }
}
