//! The raw disk: which of its blocks to send, reading them, and checking it against its digest.

use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use bytes::Bytes;
use fs_err::File;
use fs_err::os::unix::fs::FileExt;
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::size::{GIB, Size};
use kbake_common::{image, reject, sparse};

use crate::cloud::ec2::api::BLOCK;

/// EBS would take any of these, and the instance would never boot.
const CONTAINERS: [(&str, &[u8]); 6] = [
    ("qcow2", b"QFI\xfb"),
    ("VHD", b"conectix"),
    ("VHDX", b"vhdxfile"),
    ("VMDK", b"KDMV"),
    ("VMDK", b"COWD"),
    ("VMDK", b"# Disk DescriptorFile"),
];
const SECTOR: u64 = 512;
/// The largest gp3 volume.
const LARGEST: u64 = 64 * 1024 * GIB;

pub(super) struct Disk {
    file: File,
    described: image::Disk,
    /// When it was last written, as of its opening.
    modified: (i64, i64),
    /// The indexes of the blocks to send, in order.
    pub(super) blocks: Vec<u32>,
}

impl Disk {
    /// Makes every check that is quick.
    pub(super) fn open(path: &Path, described: &image::Disk, all_blocks: bool) -> Result<Self> {
        let file = File::open(path).hint("keep the disk beside its image.json").invalid()?;
        let metadata = file.metadata()?;
        let size = metadata.len();
        if let Some(kind) = container(&file, size).invalid()? {
            reject!("{} is a {kind} file, not a raw disk", path.display();
                "publish the disk that `kbake image` wrote, or restore it with `qemu-img convert -O raw`");
        }
        if size != described.size {
            reject!("{} has {size} bytes, and image.json says {}", path.display(), described.size;
                "copy or bake the image again");
        }
        let is_sound = |range: &Range<u64>| range.start < range.end && range.end <= size;
        if size > LARGEST || described.used.is_empty() || !described.used.iter().all(is_sound) {
            reject!("the used ranges in image.json do not fit a disk of {}", Size(size);
                "bake the image again");
        }
        let whole = 0..size;
        let blocks =
            blocks(if all_blocks { std::slice::from_ref(&whole) } else { &described.used });
        let modified = (metadata.mtime(), metadata.mtime_nsec());
        Ok(Self { file, described: described.clone(), modified, blocks })
    }

    pub(super) fn gibibytes(&self) -> i32 {
        self.described.size.div_ceil(GIB) as i32
    }

    /// A block, filled up with zeros if it is the last, and its digest.
    pub(super) fn read(&self, index: u32) -> Result<(Bytes, Digest)> {
        let (mut block, start) = (vec![0; BLOCK as usize], u64::from(index) * BLOCK);
        self.file
            .read_exact_at(&mut block[..BLOCK.min(self.described.size - start) as usize], start)?;
        let digest = Digest::of(&block);
        Ok((block.into(), digest))
    }

    pub(super) fn verify(&self) -> Result<()> {
        if !sparse::is_disk(self.file.file(), &self.described)? {
            reject!("{} does not match the digest in image.json", self.file.path().display();
                "it has changed since it was baked, as a boot would change it: copy or bake it again");
        }
        Ok(())
    }

    /// Fails if the blocks that were read may not be the ones that were verified.
    pub(super) fn check_untouched(&self) -> Result<()> {
        let metadata = self.file.metadata()?;
        if (metadata.mtime(), metadata.mtime_nsec()) != self.modified {
            reject!("{} changed while it was being read", self.file.path().display();
                "stop what writes to it, and run the command again");
        }
        Ok(())
    }
}

fn container(file: &File, size: u64) -> io::Result<Option<&'static str>> {
    // A VHD of fixed size is a raw disk with a footer.
    for start in [0, size.saturating_sub(SECTOR)] {
        let mut sector = vec![0; size.min(SECTOR) as usize];
        file.read_exact_at(&mut sector, start)?;
        if let Some((kind, _)) = CONTAINERS.iter().find(|(_, magic)| sector.starts_with(magic)) {
            return Ok(Some(kind));
        }
    }
    Ok(None)
}

/// Every block that holds a byte of `ranges`. One that is never written reads as noise on an
/// encrypted volume, so a block of zeros is sent like any other.
fn blocks(ranges: &[Range<u64>]) -> Vec<u32> {
    let touched =
        |range: &Range<u64>| (range.start / BLOCK) as u32..range.end.div_ceil(BLOCK) as u32;
    let mut blocks = Vec::from_iter(ranges.iter().flat_map(touched));
    blocks.sort_unstable();
    blocks.dedup();
    blocks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_skipped_only_if_all_of_it_is_free() {
        let ranges = [9 * BLOCK - 1..9 * BLOCK + 1, 0..1, 5..BLOCK, 3 * BLOCK..5 * BLOCK];
        assert_eq!(blocks(&ranges), [0, 3, 4, 8, 9]);
    }
}
