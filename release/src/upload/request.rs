//! What a caller asks of an upload.

use std::path::PathBuf;

use super::Marker;
use crate::store::Destination;

/// What to upload, and where.
#[derive(Debug, Clone)]
pub struct Upload {
    /// Files, which keep their names, and folders, whose contents keep their relative paths.
    pub paths: Vec<PathBuf>,
    /// The folder or bucket to upload to.
    pub destination: Destination,
    /// Written last, and only if every file has arrived.
    pub markers: Vec<Marker>,
    /// Whether to replace other content under the same key.
    pub force: bool,
    /// Whether a marker may move to an older version.
    pub rollback: bool,
    /// Compares the files with the store's, and sends nothing.
    pub dry_run: bool,
}

impl Upload {
    /// An upload that replaces nothing and moves no marker.
    pub fn new(paths: Vec<PathBuf>, destination: Destination) -> Self {
        let markers = Vec::new();
        Self { paths, destination, markers, force: false, rollback: false, dry_run: false }
    }
}
