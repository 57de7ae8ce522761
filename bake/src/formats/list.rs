//! The formats that can be asked for, and how `image.json` lists them.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use derive_more::Display;
use kbake_common::digest::Digest;
use kbake_common::image::DiskFile;
use kbake_common::reject;
use kbake_common::size::Size;

use strum::{IntoStaticStr, VariantArray};

use super::source::{DiskReader, DiskWriter};
use super::{gce, ova, qcow2, raw, vhd, zst};
use crate::setting_names::SIZE;

/// A file format for a disk.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Display, IntoStaticStr, VariantArray,
)]
#[display("{}", self.file())]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Format {
    /// The disk's own bytes.
    Raw,
    /// The raw disk, compressed with Zstandard.
    #[strum(serialize = "raw.zst")]
    RawZst,
    /// QEMU's format, for OpenStack and libvirt.
    Qcow2,
    /// qcow2 with each cluster compressed.
    Qcow2Compressed,
    /// A fixed VHD, for Azure.
    Vhd,
    /// The tarball that Google Compute Engine imports.
    Gce,
    /// An appliance for VMware.
    Ova,
}

/// Every format, with those that are quickest to read first.
pub(crate) const ALL: [Format; 7] = [
    Format::Raw,
    Format::Vhd,
    Format::Qcow2,
    Format::RawZst,
    Format::Qcow2Compressed,
    Format::Gce,
    Format::Ova,
];

/// The functions that convert the raw disk to a format, and back.
pub(super) struct Conversion {
    /// Writes the disk to an empty file, and returns that file's digest.
    pub(super) write: fn(&DiskReader, &File) -> Result<Digest>,
    /// Restores the raw disk from a file that `write` has written.
    pub(super) read: fn(&File, &DiskWriter) -> Result<()>,
}

impl Format {
    /// The name of the format's file in an image's folder.
    pub fn file(self) -> &'static str {
        match self {
            Self::Raw => raw::FILE,
            Self::RawZst => "disk.raw.zst",
            Self::Qcow2 | Self::Qcow2Compressed => "disk.qcow2",
            Self::Vhd => "disk.vhd",
            Self::Gce => "disk.gce.tar.gz",
            Self::Ova => "disk.ova",
        }
    }

    /// The format's conversion, or `None` for the raw format, which needs none.
    pub(super) fn conversion(self) -> Option<Conversion> {
        Some(match self {
            Self::Raw => return None,
            Self::RawZst => Conversion { write: zst::write, read: zst::read },
            Self::Qcow2 => Conversion { write: qcow2::write, read: qcow2::read },
            Self::Qcow2Compressed => {
                Conversion { write: qcow2::write_compressed, read: qcow2::read }
            }
            Self::Vhd => Conversion { write: vhd::write, read: vhd::read },
            Self::Gce => Conversion { write: gce::write, read: gce::read },
            Self::Ova => Conversion { write: ova::write, read: ova::read },
        })
    }

    /// Fails if the format cannot hold a disk of `size` bytes.
    pub(crate) fn check_size(self, size: u64) -> Result<()> {
        if self == Self::Vhd && size > vhd::LARGEST {
            reject!("Azure takes a VHD of at most {}", Size(vhd::LARGEST);
                "give a smaller {SIZE}; the root grows to fill a larger volume");
        }
        Ok(())
    }

    /// Writes the disk in this format into `folder`, which already holds the raw disk.
    pub(crate) fn write(self, source: &DiskReader, folder: &Path) -> Result<DiskFile> {
        let path = folder.join(self.file());
        let digest = match self.conversion() {
            None => source.image.disk.digest,
            Some(Conversion { write, .. }) => {
                let file = fs_err::File::create_new(&path)?;
                write(source, file.file()).with_context(|| format!("cannot write {self}"))?
            }
        };
        let size = fs_err::metadata(path)?.len();
        Ok(DiskFile { format: self.into_str().into(), file: self.file().into(), size, digest })
    }
}
