//! The describe stage: the files that stand beside the disk.

mod licences;
mod sbom;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use kbake_common::digest::Digest;
use kbake_common::image::Image;
use kbake_common::sparse;
use kbake_common::task::blocking;

pub(crate) use self::licences::Licences;
use crate::formats::{Format, raw};
use crate::lock::Lock;

pub(crate) const SBOM: &str = "sbom.spdx.json";
pub(crate) const CHECKSUMS: &str = "SHA256SUMS";

pub(crate) struct Digests {
    pub(crate) raw: Digest,
    pub(crate) sparse: Digest,
    /// With each file's name.
    pub(crate) converted: Vec<(Digest, &'static str)>,
}

/// Hashes the raw disk in `folder`, and converts it to each of `formats`.
pub(crate) async fn finish_disk(folder: &Path, formats: &[Format]) -> Result<Digests> {
    let (folder, formats) = (folder.to_owned(), formats.to_vec());
    let path = folder.join(raw::FILE);
    let (whole, file) = (fs_err::File::open(&path)?, fs_err::File::open(&path)?);
    // One SHA-256 cannot use a second core, so the rest is done beside it.
    let meanwhile = blocking(move || {
        file.sync_all()?;
        let mut converted = Vec::new();
        for format in formats {
            converted.push(((format.write)(&path, &folder.join(format.file))?, format.file));
        }
        Ok((sparse::quick_digest(file.file())?, converted))
    });
    let hash = blocking(move || Ok(sparse::digest(whole.file())?));
    let (raw, (sparse, converted)) = tokio::try_join!(hash, meanwhile)?;
    Ok(Digests { raw, sparse, converted })
}

/// The digest of each of `paths` that is still a file on the finished disk.
pub(crate) async fn hash_files(
    disk: PathBuf,
    root_offset: u64,
    paths: Vec<String>,
) -> Result<BTreeMap<String, Digest>> {
    blocking(move || {
        let (root, mut digests) = (raw::open_root(&disk, root_offset)?, BTreeMap::new());
        for path in paths {
            // The seal has removed logs and the like.
            if root.symlink_metadata(&*path).is_ok_and(|it| it.file_type().is_regular_file()) {
                let (digest, _) = Digest::of_reader(root.open(&*path)?)?;
                digests.insert(path, digest);
            }
        }
        Ok(digests)
    })
    .await
}

pub(crate) fn write(
    folder: &Path,
    image: &Image,
    lock: &Lock,
    licences: &Licences,
    own_files: &BTreeMap<String, Digest>,
    converted: &[(Digest, &'static str)],
) -> Result<()> {
    let sbom = sbom::document(lock, image.disk.digest, licences, own_files);
    let documents = [
        (Image::FILE, serde_json::to_string_pretty(image)?),
        (Lock::FILE, serde_json::to_string_pretty(lock)?),
        (SBOM, serde_json::to_string_pretty(&sbom)?),
    ];
    let mut sums = vec![(image.disk.digest, raw::FILE)];
    sums.extend(converted);
    for (name, json) in documents {
        let text = json + "\n";
        sums.push((Digest::of(&text), name));
        fs_err::write(folder.join(name), text)?;
    }
    let lines = sums.iter().map(|(digest, name)| format!("{}  {name}\n", digest.hex()));
    Ok(fs_err::write(folder.join(CHECKSUMS), lines.collect::<String>())?)
}
