//! A guest's disks. Each is a temporary file with no name to be left behind, however kbake ends.

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::qemu::Qemu;
use crate::host;

/// A disk, which keeps its content from one boot to the next.
pub struct Disk {
    file: File,
    format: &'static str,
}

impl Disk {
    /// A raw disk of `size` zeros.
    pub(crate) fn blank(size: u64) -> Result<Self> {
        let file = tempfile::tempfile().context("cannot make a file in TMPDIR")?;
        file.set_len(size)?;
        Ok(Self { file, format: "raw" })
    }

    /// A disk of `size` bytes that reads as the raw disk `base`, and keeps all writes to itself.
    pub async fn copy_on_write(qemu: &Qemu, base: &Path, size: u64) -> Result<Self> {
        let disk = Self { format: "qcow2", ..Self::blank(0)? };
        let (base, path, size) = (std::path::absolute(base)?, disk.path(), size.to_string());
        let options = ["create", "-q", "-f", "qcow2", "-F", "raw", "-b"].map(OsStr::new);
        let operands = [base.as_os_str(), path.as_os_str(), size.as_ref()];
        qemu.image_tool(&[&options[..], &operands].concat()).await?;
        Ok(disk)
    }

    /// Where another program finds it.
    pub fn path(&self) -> PathBuf {
        host::path_of_open(&self.file)
    }

    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    /// The value of QEMU's `-drive`. Nothing is synced, since no disk outlasts the run.
    pub(super) fn drive(&self) -> String {
        format!("if=virtio,cache=unsafe,format={},file={}", self.format, self.path().display())
    }
}
