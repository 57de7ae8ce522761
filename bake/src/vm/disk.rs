//! A guest's disks. Each is an unnamed temporary file, so nothing is left behind however kbake
//! ends.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::host;

/// A disk, which keeps its content from one boot to the next.
pub struct Disk {
    file: File,
    pub(super) format: &'static str,
}

impl Disk {
    /// A raw disk of `size` zeros.
    pub(crate) fn blank(size: u64) -> Result<Self> {
        let file = tempfile::tempfile().context("cannot make a file in TMPDIR")?;
        file.set_len(size)?;
        Ok(Self { file, format: "raw" })
    }

    /// A raw disk in memory that holds `content`.
    pub(super) fn in_memory(content: &[u8]) -> Result<Self> {
        let mut file = File::from(memfd_create("disk", MemfdFlags::CLOEXEC)?);
        file.write_all(content)?;
        Ok(Self { file, format: "raw" })
    }

    /// The path at which another program, such as QEMU, can open the disk.
    pub fn path(&self) -> PathBuf {
        host::path_of_open(&self.file)
    }

    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    /// The value of QEMU's `-drive` option. It turns syncing off, since the disk is thrown away
    /// after the run.
    pub(super) fn drive(&self) -> String {
        format!("if=virtio,cache=unsafe,format={},file={}", self.format, self.path().display())
    }
}
