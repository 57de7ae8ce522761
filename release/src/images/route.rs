//! What a caller asks to have mirrored, and what became of it.

use kbake_common::digest::Digest;
use kbake_common::error::Report;
use kbake_common::oci::{Layout, Platform};
use kbake_common::reference::Reference;
use serde::Serialize;
use strum::Display;

/// An image, and the name that its copy is to have.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Route {
    /// The name to read.
    pub source: Reference,
    /// The name to write.
    pub destination: Reference,
}

impl Route {
    /// Whether the image keeps its name, as in an archive, or has been given its new name already.
    pub fn is_in_place(&self) -> bool {
        self.source == self.destination
    }
}

/// How to mirror.
#[derive(Debug, Clone, Default)]
pub struct MirrorOptions {
    /// Reads the sources from this layout, and not from their registries.
    pub from_archive: Option<Layout>,
    /// Writes the destinations to this layout, and not to their registries.
    pub to_archive: Option<Layout>,
    /// Keeps only these platforms of an index, which gives the index another digest. Empty keeps all.
    pub platforms: Vec<Platform>,
    /// Also copies each image's signatures, attestations and SBOMs.
    pub referrers: bool,
    /// Also replaces a tag whose image did not come from the source.
    pub force: bool,
    /// Compares the two ends, and copies nothing.
    pub dry_run: bool,
}

/// What became of one [`Route`].
#[derive(Debug, Clone, Serialize)]
pub struct Mirrored {
    /// The source and the destination.
    #[serde(flatten)]
    pub route: Route,
    /// The digest of the copy, if the source could be read.
    pub digest: Option<Digest>,
    /// The state of the destination.
    #[serde(flatten)]
    pub state: State,
}

/// The state of a destination after a run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Display)]
#[serde(rename_all = "lowercase", tag = "state", content = "error")]
#[strum(serialize_all = "lowercase")]
pub enum State {
    /// It was there already.
    Present,
    /// It was missing, and has been copied.
    Copied,
    /// Its tag named another image, and has been moved.
    Updated,
    /// It is missing. Only a dry run reports this.
    Missing,
    /// Its tag names another image. Only a dry run reports this.
    Outdated,
    /// It could not be looked at or copied.
    Failed(Report),
}

impl State {
    /// The error, if this is a failure.
    pub fn failure(&self) -> Option<&Report> {
        if let Self::Failed(report) = self { Some(report) } else { None }
    }
}
