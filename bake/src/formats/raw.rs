//! Reads the root file system of a raw disk without mounting it.

use std::error::Error;
use std::io::{self, Read};
use std::path::Path;

use anyhow::Result;
use derive_more::Deref;
use ext4plus::file::File;
use ext4plus::inode::Inode;
use ext4plus::{Ext4, Ext4Read};
use fs_err::os::unix::fs::FileExt;

/// The raw disk's name in an image's folder.
pub(crate) const FILE: &str = "disk.raw";
pub(crate) const SECTOR: u64 = 512;

/// Opens the ext4 file system that starts `offset` bytes into `disk`.
pub(crate) fn open_root(disk: &Path, offset: u64) -> Result<FileSystem> {
    Ok(FileSystem(Ext4::load(Box::new(Partition { disk: fs_err::File::open(disk)?, offset }))?))
}

/// An [`Ext4`] whose files implement [`Read`].
#[derive(Deref)]
pub(crate) struct FileSystem(Ext4);

impl FileSystem {
    pub(crate) fn open(&self, path: &str) -> Result<impl Read + use<>> {
        Ok(Reader(self.0.open(path)?))
    }

    pub(crate) fn open_inode(&self, inode: Inode) -> Result<impl Read + use<>> {
        Ok(Reader(File::open_inode(&self.0, inode)?))
    }

    pub(crate) fn link_target(&self, link: &Inode) -> Result<Vec<u8>> {
        const LONGEST_FILE_NAME: u64 = 255;
        // `symlink_target` refuses a target with a part longer than a file name, which Linux allows.
        if link.size_in_bytes() > LONGEST_FILE_NAME {
            return Ok(self.0.read_inode_file(link)?);
        }
        let target = link.symlink_target(&self.0)?;
        let bytes: &[u8] = target.as_ref();
        Ok(bytes.to_vec())
    }
}

struct Reader(File);

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_bytes(buffer).map_err(io::Error::other)
    }
}

struct Partition {
    disk: fs_err::File,
    offset: u64,
}

impl Ext4Read for Partition {
    fn read(&self, start: u64, buffer: &mut [u8]) -> Result<(), Box<dyn Error + Send + Sync>> {
        Ok(self.disk.read_exact_at(buffer, self.offset + start)?)
    }
}
