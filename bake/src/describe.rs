//! The describe stage: the files that stand beside the disk.

use std::io::{self, Read, Seek};
use std::path::Path;

use anyhow::Result;
use kbake_common::digest::{Digest, Hashing};
use kbake_common::image::Image;
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use crate::output::CHECKSUMS;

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

pub(crate) fn write(folder: &Path, image: &Image) -> Result<()> {
    let json = serde_json::to_string_pretty(image)? + "\n";
    fs_err::write(folder.join(Image::FILE), &json)?;
    let sums = [(image.disk.digest, &*image.disk.file), (Digest::of(json), Image::FILE)];
    let lines = sums.map(|(digest, name)| format!("{}  {name}\n", digest.hex()));
    Ok(fs_err::write(folder.join(CHECKSUMS), lines.concat())?)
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
