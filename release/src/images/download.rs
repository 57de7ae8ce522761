//! Downloads a blob of a container image into an OCI layout.

use std::io::Seek;

use anyhow::Result;
use kbake_common::digest::Digest;
use kbake_common::download::{Bar, Download, Reply};
use kbake_common::oci::{Descriptor, Layout};
use kbake_common::task::blocking;
use kbake_common::transfers::Transfers;

use super::location::Location;
use crate::net::Meter;
use crate::partial::Partial;

/// Whether the layout has the blob, undamaged.
pub(super) async fn is_intact(layout: &Layout, blob: &Descriptor) -> Result<bool> {
    let (path, expected) = (layout.blob_path(blob.digest), (blob.digest, blob.size));
    blocking(move || Ok(Digest::of_file(&path).is_ok_and(|found| found == expected))).await
}

pub(super) async fn download(
    transfers: &Transfers,
    source: &Location,
    blob: &Descriptor,
    layout: &Layout,
    meter: &Meter,
) -> Result<()> {
    let _slot = transfers.file_slot().await?;
    if is_intact(layout, blob).await? {
        meter.advance(blob.size);
        return Ok(());
    }
    let path = layout.blob_path(blob.digest);
    let partial = blocking(move || Partial::open(&path)).await?;

    let request = |offset| async move {
        let rest = source.open(blob, offset).await?;
        let start = blob.size - rest.size();
        Ok(Some(Reply { start, size: Some(blob.size), chunks: rest.into_chunks() }))
    };
    let check = || async {
        let mut file = partial.file().try_clone()?;
        file.rewind()?;
        if blocking(move || Ok(Digest::of_reader(file)?)).await? != (blob.digest, blob.size) {
            return Err(source.damage(blob).into_error());
        }
        Ok(())
    };
    let download = Download {
        transfers,
        file: partial.file(),
        size: Some(blob.size),
        can_resume: true,
        bar: Bar::Shared(meter.task()),
    };
    download.run(request, check).await?;
    blocking(move || partial.commit(true)).await
}
