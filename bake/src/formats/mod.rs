//! The formats of a disk. The stages write the [`raw`] one, and each other is converted from it.

mod qcow2;
pub(crate) mod raw;

use std::path::Path;

use anyhow::Result;
use kbake_common::digest::Digest;

/// A format that the raw disk can be converted to.
#[derive(Clone, Copy)]
pub(crate) struct Format {
    /// Its name in the output folder.
    pub(crate) file: &'static str,
    /// Converts the raw disk at the first path to the second, and returns the new file's digest.
    pub(crate) write: fn(&Path, &Path) -> Result<Digest>,
}

pub(crate) const QCOW2: Format = Format { file: "disk.qcow2", write: qcow2::write };

/// Every format but the raw one.
pub(crate) const ALL: [Format; 1] = [QCOW2];
