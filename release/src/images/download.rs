//! Fetches a blob into a layout, going on from wherever the last attempt or run stopped.

use std::fs::File;
use std::io::Seek;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::{Context, Result};
use kbake_common::digest::Digest;
use kbake_common::oci::{Descriptor, Layout};
use kbake_common::retry::Fault;
use kbake_common::task::blocking;
use kbake_common::transfers::Transfers;

use super::source::Source;
use crate::net::{Meter, Stream};
use crate::partial::Partial;

/// Whether the layout has the blob, undamaged.
pub(super) async fn is_intact(layout: &Layout, blob: &Descriptor) -> Result<bool> {
    let (path, expected) = (layout.blob_path(blob.digest), (blob.digest, blob.size));
    blocking(move || Ok(Digest::of_file(&path).is_ok_and(|found| found == expected))).await
}

pub(super) async fn download(
    transfers: &Transfers,
    source: &Source,
    blob: &Descriptor,
    layout: &Layout,
    meter: &Meter,
) -> Result<()> {
    // Each round that is cut short has gained bytes, and earns a fresh set of retries.
    while !transfers.retry(|| attempt(source, blob, layout, meter)).await? {}
    meter.advance(blob.size);
    Ok(())
}

/// Whether the blob is now whole.
async fn attempt(
    source: &Source,
    blob: &Descriptor,
    layout: &Layout,
    meter: &Meter,
) -> Result<bool, Fault> {
    if is_intact(layout, blob).await? {
        return Ok(true);
    }
    let path = layout.blob_path(blob.digest);
    let partial = blocking(move || Partial::open(&path)).await?;
    let file = Arc::new(partial.file().try_clone()?);

    let had = file.metadata()?.len();
    if had < blob.size {
        let tally = meter.tally();
        let content = source.open(blob, had).await?.counted(&tally);
        let start = blob.size - content.size();
        tally.add(start);
        match write(&file, start, content).await {
            Err(Fault::Temporary { .. }) if file.metadata()?.len() > had => return Ok(false),
            written => written?,
        }
    }

    let expected = (blob.digest, blob.size);
    let commit = blocking(move || {
        partial.file().rewind()?;
        if Digest::of_reader(partial.file())? != expected {
            return Ok(partial.file().set_len(0).map(|()| false)?);
        }
        partial.commit(true).map(|()| true)
    });
    if commit.await? { Ok(true) } else { Err(source.damage(blob)) }
}

async fn write(file: &Arc<File>, start: u64, mut content: Stream) -> Result<(), Fault> {
    let (mut offset, end) = (start, start + content.size());
    // A server that sends too much is cut off, and fails the check.
    while offset <= end
        && let Some(chunk) = content.next().await?
    {
        let (file, at) = (file.clone(), offset);
        offset += chunk.len() as u64;
        blocking(move || file.write_all_at(&chunk, at).context("cannot write the blob")).await?;
    }
    Ok(())
}
