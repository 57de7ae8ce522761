//! Uploads files with their checksums, and moves markers once all of them have arrived.

mod checksum;
mod file;
mod marker;
mod open_store;
mod request;
mod sources;
mod status;

use std::cmp::Reverse;

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream};
use kbake_common::digest::Digest;
use kbake_common::transfers::Transfers;

use self::file::{Hasher, Sender};
pub use self::marker::Marker;
pub use self::open_store::{Item, OpenStore};
pub use self::request::Upload;
use self::sources::Source;
pub use self::status::{Sent, Status};

/// Carries out `upload`, and returns its files by key, then its markers.
///
/// An error means that nothing was sent. A file that fails later does not stop the others.
pub async fn upload(transfers: &Transfers, upload: &Upload) -> Result<Vec<Sent>> {
    upload_checked(transfers, upload, &|_, _| Ok(())).await
}

/// The same, but a file is sent only if `check` accepts its key and the digest of what would go.
pub async fn upload_checked(
    transfers: &Transfers,
    upload: &Upload,
    check: &(dyn Fn(&str, Digest) -> Result<()> + Sync),
) -> Result<Vec<Sent>> {
    let mut sources = sources::gather(upload)?;
    let mut store = upload.destination.connect(transfers).await?;
    let keys = Vec::from_iter(sources.iter().flat_map(Source::keys));
    // The small files then fill the gaps, and no large one is left to finish alone.
    sources.sort_by_key(|source| Reverse(source.size));
    let head_start = sources.first().map(Hasher::new);
    let surveyed = store.survey(&keys, upload.dry_run).await;
    surveyed.with_context(|| format!("cannot upload to {}", upload.destination))?;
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
        let status = match complete {
            true => Status::of(marker.advance(&*store, upload.rollback, upload.dry_run).await),
            false => Status::Withheld,
        };
        sent.push(marker.sent(status));
    }
    Ok(sent)
}
