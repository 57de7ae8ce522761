//! What became of an AMI or a snapshot.

use kbake_common::error::Report;
use serde::Serialize;

use crate::cloud::Fate;

/// An image with its snapshots, or a snapshot that has no image.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Pruned {
    /// The image's id.
    pub ami: Option<String>,
    /// The image's name.
    pub name: String,
    /// The snapshots that share its fate.
    pub snapshots: Vec<String>,
    /// What became of it.
    pub fate: Fate,
    /// Why it was to stay or to go.
    pub reason: String,
    /// Why it could not be removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Report>,
}
