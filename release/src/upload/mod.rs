//! Uploads files with their checksums, and moves markers once all of them have arrived.

mod checksum;
mod content;
mod destination;
mod file;
mod marker;
mod shelf;
mod sources;
mod store;

use std::cmp::Reverse;
use std::path::PathBuf;

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream};
use kbake_common::digest::Digest;
use kbake_common::error::Report;
use serde::Serialize;

pub use self::destination::Destination;
use self::destination::Place;
use self::file::{Scan, Sender};
pub use self::marker::Marker;
pub use self::shelf::{Item, Shelf};
use self::sources::Source;
use self::store::{Folder, Store};
use crate::net::Link;

/// What to upload, and where.
#[derive(Debug, Clone)]
pub struct Upload {
    /// Files, which keep their names, and folders, whose contents keep their relative paths.
    pub paths: Vec<PathBuf>,
    /// Where they go.
    pub destination: Destination,
    /// Written last, and only if every file has arrived.
    pub markers: Vec<Marker>,
    /// Whether to replace other content under the same key.
    pub force: bool,
    /// Whether a marker may move to an older version.
    pub rollback: bool,
    /// Looks, and changes nothing.
    pub dry_run: bool,
}

impl Upload {
    /// An upload that replaces nothing and moves no marker.
    pub fn new(paths: Vec<PathBuf>, destination: Destination) -> Self {
        let markers = Vec::new();
        Self { paths, destination, markers, force: false, rollback: false, dry_run: false }
    }
}

/// What became of one file or marker.
#[derive(Debug, Clone, Serialize)]
pub struct Sent {
    /// Its path under the destination.
    pub key: String,
    /// Its length.
    pub size: u64,
    /// Its digest, if it could be read.
    pub digest: Option<Digest>,
    /// How it stands at the destination.
    #[serde(flatten)]
    pub status: Status,
}

/// How a key stands after a run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase", tag = "state", content = "error")]
pub enum Status {
    /// It was there already.
    Present,
    /// It was missing, or its checksum was, and has been sent.
    Uploaded,
    /// It had other content, which has been replaced.
    Replaced,
    /// It is missing, or its checksum is. Only a dry run leaves it so.
    Missing,
    /// It has other content, which would be replaced. Only a dry run leaves it so.
    Outdated,
    /// It is a marker, and was left alone because something else failed.
    Withheld,
    /// It could not be sent.
    Failed(Report),
}

impl Status {
    fn of(result: Result<Self>) -> Self {
        result.unwrap_or_else(|error| Self::Failed(Report::from(&error)))
    }

    /// The status after a write, or after a dry run has found one to be due.
    fn written(replaces: bool, dry_run: bool) -> Self {
        match (replaces, dry_run) {
            (false, false) => Self::Uploaded,
            (true, false) => Self::Replaced,
            (false, true) => Self::Missing,
            (true, true) => Self::Outdated,
        }
    }
}

/// Carries out `upload`, and returns its files by key, then its markers.
///
/// An error means that nothing was sent. A file that fails later does not stop the others.
pub async fn upload(link: &Link, upload: &Upload) -> Result<Vec<Sent>> {
    let sources = sources::gather(upload)?;
    match upload.destination.place() {
        Place::Folder(path) => run(link, upload, sources, Folder::new(path)).await,
        #[cfg(feature = "aws")]
        Place::S3 { bucket, prefix } => {
            run(link, upload, sources, store::S3::connect(link, bucket, prefix).await?).await
        }
    }
}

async fn run(
    link: &Link,
    upload: &Upload,
    mut sources: Vec<Source>,
    mut store: impl Store,
) -> Result<Vec<Sent>> {
    let keys = Vec::from_iter(sources.iter().flat_map(Source::keys));
    // The small files then fill the gaps, and no large one is left to finish alone.
    sources.sort_by_key(|source| Reverse(source.size));
    let head_start = sources.first().map(Scan::new);
    let surveyed = store.survey(&keys, upload.dry_run).await;
    surveyed.with_context(|| format!("cannot upload to {}", upload.destination))?;
    for marker in &upload.markers {
        marker.advance(&store, upload.rollback, true).await?;
    }

    let sender = Sender::new(link, upload, &store, &sources, head_start);
    let files = stream::iter(&sources).map(|source| sender.send(source));
    let mut sent: Vec<_> = files.buffer_unordered(link.jobs()).collect().await;
    sent.sort_by(|a, b| a.key.cmp(&b.key));
    drop(sender);

    let complete = !sent.iter().any(|file| matches!(file.status, Status::Failed(_)));
    for marker in &upload.markers {
        let status = match complete {
            true => Status::of(marker.advance(&store, upload.rollback, upload.dry_run).await),
            false => Status::Withheld,
        };
        sent.push(marker.sent(status));
    }
    Ok(sent)
}
