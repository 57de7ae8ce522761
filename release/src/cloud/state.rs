//! What became of an image in one region.

use serde::{Deserialize, Serialize};

/// What was done in a region, or would be.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// All was as it should be.
    Present,
    /// The image was made from the disk.
    Uploaded,
    /// The image was copied from another region.
    Copied,
    /// The image was there, and was waited for, tested, tagged, shared, deprecated or pointed at.
    Updated,
    /// The plan for `Uploaded`.
    ToUpload,
    /// The plan for `Copied`.
    ToCopy,
    /// The plan for `Updated`.
    ToUpdate,
    /// Nothing was done, because another region failed its checks or its trial.
    #[default]
    Withheld,
    /// See the error.
    Failed,
}

impl State {
    /// The state after something has been done to an image that was there.
    pub(super) fn changed(self) -> Self {
        if self == Self::Present { Self::Updated } else { self }
    }

    /// The word for a table.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Present => "present",
            Self::Uploaded => "uploaded",
            Self::Copied => "copied",
            Self::Updated => "updated",
            Self::ToUpload => "to upload",
            Self::ToCopy => "to copy",
            Self::ToUpdate => "to update",
            Self::Withheld => "withheld",
            Self::Failed => "failed",
        }
    }
}
