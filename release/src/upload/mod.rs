//! Uploads files with their checksums, and moves markers once all of them have arrived.

mod arguments;
mod between_stores;
mod checksum;
mod file;
mod local_files;
mod marker;
mod open_store;
mod request;
mod status;
mod stored_files;

use std::cmp::Reverse;

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream};
use kbake_common::digest::Digest;
use kbake_common::progress::Silent;
use kbake_common::transfers::Transfers;

pub use self::between_stores::CopyOptions;
use self::file::{Hasher, Sender};
use self::local_files::{LocalFile, OutsideLinks};
pub use self::marker::Marker;
pub use self::open_store::{Item, OpenStore};
pub use self::request::Upload;
pub use self::status::{Sent, Status};

/// Carries out `upload`, and returns its files by key, then its markers.
///
/// An error means that nothing was sent. A file that fails later does not stop the others.
pub async fn upload(transfers: &Transfers, upload: &Upload) -> Result<Vec<Sent>> {
    let links =
        if upload.markers.is_empty() { OutsideLinks::LeaveOut } else { OutsideLinks::Refuse };
    let sources = local_files::gather(upload, links, transfers.progress())?;
    send(transfers, upload, sources, &|_, _| Ok(())).await
}

/// Like [`upload`], but sends a file only if `check` accepts its key and digest.
///
/// It does not report the files that it leaves out, which [`OpenStore::inventory`] has done.
/// A link that leads out of the upload is an error.
pub async fn upload_checked(
    transfers: &Transfers,
    upload: &Upload,
    check: &(dyn Fn(&str, Digest) -> Result<()> + Sync),
) -> Result<Vec<Sent>> {
    send(transfers, upload, local_files::gather(upload, OutsideLinks::Refuse, &Silent)?, check)
        .await
}

async fn send(
    transfers: &Transfers,
    upload: &Upload,
    mut sources: Vec<LocalFile>,
    check: &(dyn Fn(&str, Digest) -> Result<()> + Sync),
) -> Result<Vec<Sent>> {
    let mut store = upload.destination.connect(transfers).await?;
    let keys = Vec::from_iter(sources.iter().flat_map(LocalFile::keys));
    // Largest first, so that the run does not end with one large file on a single connection.
    sources.sort_by_key(|source| Reverse(source.size));
    let head_start = sources.first().map(Hasher::new);
    let prepared = store.survey(&keys, upload.dry_run).await;
    prepared.with_context(|| format!("cannot upload to {}", upload.destination))?;
    // A dry run, so that a marker that may not move stops the upload before anything is sent.
    for marker in &upload.markers {
        marker.advance(&*store, upload.rollback, true).await?;
    }

    let sender = Sender::new(transfers, upload, &*store, &sources, head_start);
    let files = stream::iter(&sources).map(|source| sender.send(source, check));
    let mut sent: Vec<_> = files.buffer_unordered(transfers.jobs()).collect().await;
    sent.sort_by(|a, b| a.key.cmp(&b.key));
    drop(sender);

    let complete = !sent.iter().any(|file| matches!(file.status, Status::Failed(_)));
    for marker in &upload.markers {
        let status = if complete {
            Status::of(marker.advance(&*store, upload.rollback, upload.dry_run).await)
        } else {
            Status::Withheld
        };
        sent.push(marker.sent(status));
    }
    Ok(sent)
}
