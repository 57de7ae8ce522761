//! The describe stage: the files that stand beside the disk.

mod licences;
mod sbom;

use std::path::Path;

use anyhow::Result;
use kbake_common::digest::Digest;
use kbake_common::image::Image;
use kbake_common::sparse;
use kbake_common::task::blocking;

pub(crate) use self::licences::Licences;
use crate::disk::qcow2;
use crate::lock::Lock;
use crate::output::{CHECKSUMS, DISK, QCOW2, SBOM};

pub(crate) struct Digests {
    pub(crate) raw: Digest,
    pub(crate) sparse: Digest,
    pub(crate) qcow2: Option<Digest>,
}

/// Hashes the raw disk in `folder`, and writes a qcow2 of it if one is wanted.
pub(crate) async fn finish_disk(folder: &Path, wants_qcow2: bool) -> Result<Digests> {
    let (path, converted) = (folder.join(DISK), folder.join(QCOW2));
    let (whole, file) = (fs_err::File::open(&path)?, fs_err::File::open(&path)?);
    // One SHA-256 cannot use a second core, so the rest is done beside it.
    let meanwhile = blocking(move || {
        file.sync_all()?;
        let qcow2 = wants_qcow2.then(|| qcow2::write(&path, &converted)).transpose()?;
        Ok((sparse::quick_digest(file.file())?, qcow2))
    });
    let hash = blocking(move || Ok(sparse::digest(whole.file())?));
    let (raw, (sparse, qcow2)) = tokio::try_join!(hash, meanwhile)?;
    Ok(Digests { raw, sparse, qcow2 })
}

pub(crate) fn write(
    folder: &Path,
    image: &Image,
    lock: &Lock,
    licences: &Licences,
    qcow2: Option<Digest>,
) -> Result<()> {
    let documents = [
        (Image::FILE, serde_json::to_string_pretty(image)?),
        (Lock::FILE, serde_json::to_string_pretty(lock)?),
        (SBOM, serde_json::to_string_pretty(&sbom::document(lock, image.disk.digest, licences))?),
    ];
    let mut sums = vec![(image.disk.digest, DISK)];
    sums.extend(qcow2.map(|digest| (digest, QCOW2)));
    for (name, json) in documents {
        let text = json + "\n";
        sums.push((Digest::of(&text), name));
        fs_err::write(folder.join(name), text)?;
    }
    let lines = sums.iter().map(|(digest, name)| format!("{}  {name}\n", digest.hex()));
    Ok(fs_err::write(folder.join(CHECKSUMS), lines.collect::<String>())?)
}
