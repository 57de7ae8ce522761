//! Reads an image's raw disk, and checks it against `image.json`.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::time::SystemTime;

use anyhow::Result;
use fs_err::File;
use fs_err::os::unix::fs::FileExt;
use kbake_common::error::Advise;
use kbake_common::image::Disk;
use kbake_common::size::{GIB, Size};
use kbake_common::{reject, sparse};

/// The magic bytes of other disk formats. A cloud would take such a file as a raw disk, and it would never boot.
const OTHER_FORMATS: [(&str, &[u8]); 6] = [
    ("qcow2", b"QFI\xfb"),
    ("VHD", b"conectix"),
    ("VHDX", b"vhdxfile"),
    ("VMDK", b"KDMV"),
    ("VMDK", b"COWD"),
    ("VMDK", b"# Disk DescriptorFile"),
];
const SECTOR: u64 = 512;
/// The size of the largest volume in any of the clouds.
const LARGEST: u64 = 64 * 1024 * GIB;

/// An open raw disk, whose size is the one in `image.json`.
pub struct RawDiskFile {
    file: File,
    expected: Disk,
    /// The file's modification time when it was opened.
    modified: SystemTime,
}

impl RawDiskFile {
    /// Opens the disk, and makes the checks that do not have to read all of it.
    pub fn open(path: &Path, expected: &Disk) -> Result<Self> {
        let file = File::open(path).invalid()?;
        let metadata = file.metadata()?;
        let size = metadata.len();
        if let Some(format) = other_format(&file, size).invalid()? {
            reject!("{} is a {format} file, not a raw disk", path.display();
                "publish the disk that `kbake image` wrote, or restore it with `qemu-img convert -O raw`");
        }
        if size != expected.size {
            reject!("{} has {size} bytes, and image.json says {}", path.display(), expected.size;
                "copy or bake the image again");
        }
        let fits = |range: &Range<u64>| range.start < range.end && range.end <= size;
        if size > LARGEST || expected.used.is_empty() || !expected.used.iter().all(fits) {
            reject!("the used ranges in image.json do not fit a disk of {}", Size(size);
                "bake the image again");
        }
        Ok(Self { file, expected: expected.clone(), modified: metadata.modified()? })
    }

    /// Reads the whole disk, and fails unless it has the digest in `image.json`.
    pub fn verify(&self) -> Result<()> {
        if !sparse::is_disk(self.file.file(), &self.expected)? {
            reject!("{} does not match the digest in image.json", self.file.path().display();
                "it has changed since it was baked, as a boot would change it: copy or bake it again");
        }
        Ok(())
    }

    /// Reads `length` bytes from `start`. Bytes past the end of the disk are zeros.
    pub(super) fn read(&self, start: u64, length: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        let on_disk = length.min(self.expected.size - start) as usize;
        self.file.read_exact_at(&mut bytes[..on_disk], start)?;
        Ok(bytes)
    }

    /// Fails if the file was written to after it was opened: what was uploaded may then not be what was verified.
    pub(super) fn check_unmodified(&self) -> Result<()> {
        if self.file.metadata()?.modified()? != self.modified {
            reject!("{} changed while it was being read", self.file.path().display();
                "stop what writes to it, and run the command again");
        }
        Ok(())
    }
}

fn other_format(file: &File, size: u64) -> io::Result<Option<&'static str>> {
    // The last sector is read too, because a fixed-size VHD is a raw disk with a footer.
    for start in [0, size.saturating_sub(SECTOR)] {
        let mut sector = vec![0; size.min(SECTOR) as usize];
        file.read_exact_at(&mut sector, start)?;
        if let Some((name, _)) = OTHER_FORMATS.iter().find(|(_, magic)| sector.starts_with(magic)) {
            return Ok(Some(name));
        }
    }
    Ok(None)
}
