//! What a prune has done with a machine image, an upload or a build.

use serde::Serialize;
use strum::Display;

/// Whether something was kept or removed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "lowercase")]
pub enum PruneState {
    /// A rule keeps it.
    Kept,
    /// It would be removed, but this is a dry run.
    #[strum(to_string = "to remove")]
    ToRemove,
    /// It has been removed.
    Removed,
    /// Removing it has failed.
    Failed,
}
