//! What a caller asks to have mirrored, and what became of it.

use kbake_common::digest::Digest;
use kbake_common::error::Report;
use kbake_common::oci::{Layout, Platform};
use kbake_common::reference::Reference;
use serde::Serialize;

/// An image, and the name that its copy is to have.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Route {
    /// The name to read.
    pub source: Reference,
    /// The name to write.
    pub destination: Reference,
}

/// How to mirror.
#[derive(Debug, Clone, Default)]
pub struct Mirror {
    /// Reads the sources from this layout, and not from their registries.
    pub from_archive: Option<Layout>,
    /// Writes the destinations to this layout, and not to their registries.
    pub to_archive: Option<Layout>,
    /// Looks, and changes nothing.
    pub dry_run: bool,
}

/// Which parts of each image to mirror. By default, all of the image and nothing beside it.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Selection {
    /// Keeps only these children of an index, which gives the index another digest.
    pub platforms: Vec<Platform>,
    /// Also copies what refers to the image: signatures, attestations and SBOMs.
    pub referrers: bool,
}

/// What became of one [`Route`].
#[derive(Debug, Clone, Serialize)]
pub struct Mirrored {
    /// The route.
    #[serde(flatten)]
    pub route: Route,
    /// The digest that the copy has or would have, if the source could be read.
    pub digest: Option<Digest>,
    /// How the destination stands.
    #[serde(flatten)]
    pub state: State,
}

/// How a destination stands after a run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase", tag = "state", content = "error")]
pub enum State {
    /// It was there already.
    Present,
    /// It was missing, and has been copied.
    Copied,
    /// Its tag named another image, and has been moved.
    Updated,
    /// It is missing. Only a dry run leaves it so.
    Missing,
    /// Its tag names another image. Only a dry run leaves it so.
    Outdated,
    /// It could not be looked at or copied.
    Failed(Report),
}
