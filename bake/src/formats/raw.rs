//! The raw disk, whose root file system can be read without mounting it.

use std::error::Error;
use std::path::Path;

use anyhow::Result;
use ext4_view::{Ext4, Ext4Read};
use fs_err::os::unix::fs::FileExt;

/// Its name in the output folder.
pub(crate) const FILE: &str = "disk.raw";
pub(crate) const SECTOR: u64 = 512;

pub(crate) fn open_root(disk: &Path, offset: u64) -> Result<Ext4> {
    Ok(Ext4::load(Box::new(Partition { disk: fs_err::File::open(disk)?, offset }))?)
}

struct Partition {
    disk: fs_err::File,
    offset: u64,
}

impl Ext4Read for Partition {
    fn read(&mut self, start: u64, buffer: &mut [u8]) -> Result<(), Box<dyn Error + Send + Sync>> {
        Ok(self.disk.read_exact_at(buffer, self.offset + start)?)
    }
}
