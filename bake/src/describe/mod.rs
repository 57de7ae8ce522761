//! The describe stage: the files that stand beside the disk.

mod licences;
mod sbom;

use std::io::{self, Read, Seek};
use std::path::Path;

use anyhow::Result;
use kbake_common::digest::{Digest, Hashing};
use kbake_common::image::Image;
use kbake_common::task::blocking;
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

pub(crate) use self::licences::Licences;
use crate::disk::qcow2;
use crate::lock::Lock;
use crate::output::{CHECKSUMS, DISK, QCOW2, SBOM};

/// The digests of the raw disk in `folder` and, if one is wanted, of a new qcow2 of it.
pub(crate) async fn finish_disk(
    folder: &Path,
    wants_qcow2: bool,
) -> Result<(Digest, Option<Digest>)> {
    let (raw, converted) = (folder.join(DISK), folder.join(QCOW2));
    let hashed = raw.clone();
    // Hashing cannot use a second core, so the waiting for the host's disk is done beside it.
    let meanwhile = blocking(move || {
        fs_err::File::open(&raw)?.sync_all()?;
        wants_qcow2.then(|| qcow2::write(&raw, &converted)).transpose()
    });
    tokio::try_join!(blocking(move || hash_sparse(&hashed)), meanwhile)
}

/// The digest of a sparse file. Its holes are hashed without being read, which would fill the page cache.
pub(crate) fn hash_sparse(path: &Path) -> Result<Digest> {
    let (mut file, _) = fs_err::File::open(path)?.into_parts();
    let (size, zeros) = (file.metadata()?.len(), vec![0; 1 << 16]);
    let (mut hasher, mut position) = (Hashing::new(io::sink()), 0);
    while position < size {
        let data = match seek(&file, SeekFrom::Data(position)) {
            Err(Errno::NXIO) => size,
            found => found?,
        };
        while position < data {
            let count = zeros.len().min((data - position).try_into().unwrap_or(usize::MAX));
            io::Write::write_all(&mut hasher, &zeros[..count])?;
            position += count as u64;
        }
        if data < size {
            position = seek(&file, SeekFrom::Hole(data))?;
            file.seek(io::SeekFrom::Start(data))?;
            io::copy(
                &mut io::BufReader::with_capacity(1 << 18, (&file).take(position - data)),
                &mut hasher,
            )?;
        }
    }
    Ok(hasher.digest())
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

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn holes_hash_as_zeros() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for offset in [70_000, 1 << 20] {
            file.as_file().write_all_at(b"data", offset).unwrap();
        }
        for size in [(1 << 20) + 4, 3 << 20] {
            file.as_file().set_len(size).unwrap();
            assert_eq!(hash_sparse(file.path()).unwrap(), Digest::of_file(file.path()).unwrap().0);
        }
    }
}
