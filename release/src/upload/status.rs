//! What became of each file and marker.

use anyhow::Result;
use kbake_common::digest::Digest;
use kbake_common::error::Report;
use serde::Serialize;
use strum::Display;

/// What became of one file or marker.
#[derive(Debug, Clone, Serialize)]
pub struct Sent {
    /// Its path under the destination.
    pub key: String,
    /// Its length.
    pub size: u64,
    /// Its digest, if it could be read.
    pub digest: Option<Digest>,
    /// Whether others cannot read the local file.
    #[serde(skip)]
    pub private: bool,
    /// Its state at the destination.
    #[serde(flatten)]
    pub status: Status,
}

/// The state of a key after a run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Display)]
#[serde(rename_all = "lowercase", tag = "state", content = "error")]
#[strum(serialize_all = "lowercase")]
pub enum Status {
    /// It was there already.
    Present,
    /// It was missing, or its checksum was, and has been sent.
    Uploaded,
    /// It had other content, which has been replaced.
    Replaced,
    /// It is missing, or its checksum is. Only a dry run reports this.
    Missing,
    /// It has other content, which would be replaced. Only a dry run reports this.
    Outdated,
    /// It is a marker, and was left alone because something else failed.
    Withheld,
    /// It could not be sent.
    Failed(Report),
}

impl Status {
    /// The error, if this is a failure.
    pub fn failure(&self) -> Option<&Report> {
        if let Self::Failed(report) = self { Some(report) } else { None }
    }

    pub(super) fn of(result: Result<Self>) -> Self {
        result.unwrap_or_else(|error| Self::Failed(Report::from(&error)))
    }

    /// The status after a write, or after a dry run has found that one is needed.
    pub(super) fn written(replaces: bool, dry_run: bool) -> Self {
        match (replaces, dry_run) {
            (false, false) => Self::Uploaded,
            (true, false) => Self::Replaced,
            (false, true) => Self::Missing,
            (true, true) => Self::Outdated,
        }
    }
}
