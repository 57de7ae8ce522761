//! The describe stage: writes the other formats, `image.json`, the lock, the SBOM and `SHA256SUMS`.

mod distro;
mod licences;
mod programs;
mod release_file;
mod sbom;
mod spdx;

use std::path::Path;

use anyhow::Result;
use kbake_common::digest::Digest;
use kbake_common::image::{DiskFile, Image};
use kbake_common::progress::Progress;
use kbake_common::sparse;
use kbake_common::task::blocking;

pub(crate) use self::distro::Distro;
pub(crate) use self::release_file::release_file;
pub(crate) use self::sbom::Contents;
use crate::formats::{DiskReader, Format};
use crate::lock::Lock;
use crate::sandbox::PublicDigests;

pub(crate) const SBOM: &str = "sbom.spdx.json";
pub(crate) const CHECKSUMS: &str = "SHA256SUMS";

pub(crate) struct Digests {
    pub(crate) whole: Digest,
    pub(crate) sparse: Digest,
}

/// Computes both digests of the raw disk and syncs it, on three threads.
pub(crate) async fn hash_disk(path: &Path) -> Result<Digests> {
    let open = || fs_err::File::open(path);
    let (first, second, third) = (open()?, open()?, open()?);
    let (whole, sparse, ()) = tokio::try_join!(
        blocking(move || Ok(sparse::digest(first.file())?)),
        blocking(move || Ok(sparse::quick_digest(second.file())?)),
        blocking(move || Ok(third.sync_all()?)),
    )?;
    Ok(Digests { whole, sparse })
}

/// Converts the raw disk in `folder` to each of `formats`, one at a time, as each uses all cores.
pub(crate) async fn convert(
    folder: &Path,
    image: &Image,
    formats: &[Format],
    progress: &dyn Progress,
) -> Result<Vec<DiskFile>> {
    let mut files = Vec::new();
    for &format in formats {
        let _task =
            (format != Format::Raw).then(|| progress.task(&format!("Writing {format}"), None));
        let (source, folder) = (DiskReader::open(folder, image.clone())?, folder.to_owned());
        files.push(blocking(move || format.write(&source, &folder)).await?);
    }
    Ok(files)
}

pub(crate) fn write(
    folder: &Path,
    image: &Image,
    lock: &Lock,
    contents: &Contents,
    own_files: &PublicDigests,
) -> Result<()> {
    let sbom = contents.node_sbom(image, lock, own_files)?;
    let documents = [
        (Image::FILE, serde_json::to_string_pretty(image)?),
        (Lock::FILE, serde_json::to_string_pretty(lock)?),
        (SBOM, serde_json::to_string_pretty(&sbom)?),
    ];
    // List only the requested formats, so that `sha256sum -c` also passes on a release's files.
    let mut sums = Vec::from_iter(image.formats.iter().map(|it| (it.digest, &*it.file)));
    for (name, json) in documents {
        let text = json + "\n";
        sums.push((Digest::of(&text), name));
        fs_err::write(folder.join(name), text)?;
    }
    let lines = sums.iter().map(|(digest, name)| format!("{}  {name}\n", digest.hex()));
    Ok(fs_err::write(folder.join(CHECKSUMS), lines.collect::<String>())?)
}
