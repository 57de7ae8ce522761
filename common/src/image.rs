//! `image.json`: all that booting or publishing a baked image needs to know about it.

use std::ops::{Not, Range};
use std::path::Path;

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::architecture::Architecture;
use crate::digest::Digest;
use crate::error::Advise;
use crate::{small_file, stored};

/// The description of one baked image.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    /// The version of this file's format.
    pub format: u32,
    /// The version of kbake that baked the image.
    pub kbake: String,
    /// The image's own time, which is never the clock's.
    pub created: jiff::Timestamp,
    /// The recipe's name.
    pub distro: String,
    /// The processor that it runs on.
    pub architecture: Architecture,
    /// The kernel's release, as `uname -r` prints it.
    pub kernel: String,
    /// The Kubernetes in it.
    pub kubernetes: Kubernetes,
    /// The container runtime in it.
    pub runtime: Runtime,
    /// The container images that it imports at boot.
    pub preloaded_images: Vec<String>,
    /// The account that gets the instance's SSH key.
    pub user: String,
    /// What it can boot on.
    pub hardware: Hardware,
    /// The raw disk.
    pub disk: Disk,
}

/// The Kubernetes release in an image.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kubernetes {
    /// As `kubelet --version` prints it, with the `v`.
    pub version: String,
    /// The source tarball's path in the image.
    pub source: Option<String>,
    /// The path of the licence file or folder in the image.
    pub licences: Option<String>,
}

/// The container runtime in an image.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Runtime {
    /// `containerd` or `docker`.
    pub name: String,
    /// The upstream version, with no `v`.
    pub version: String,
}

/// The machines that an image can boot on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hardware {
    /// The kinds of firmware.
    pub boot_modes: Vec<Firmware>,
    /// Whether it has a driver for EC2's Elastic Network Adapter.
    pub ena: bool,
    /// Whether it boots from an NVMe disk and grows to fill it.
    pub nvme: bool,
    /// Whether its cloud-init works where EC2's metadata service demands a token.
    pub imdsv2: bool,
}

/// An image's raw disk.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Disk {
    /// The file's name, beside `image.json`.
    pub file: String,
    /// Its length in bytes.
    pub size: u64,
    /// The digest of the whole file.
    pub digest: Digest,
    /// Its [`crate::sparse::quick_digest`]. Older images lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sparse_digest: Option<Digest>,
    /// The bytes of the root partition.
    pub root: Range<u64>,
    /// The bytes that must reach a volume, zeros included. The rest is free space.
    pub used: Vec<Range<u64>>,
}

impl Image {
    /// The file's name in an image's folder.
    pub const FILE: &str = "image.json";
    /// The folder from which a bake moves its files into an image's folder. While it is there,
    /// that folder may hold parts of two images.
    pub const READY_FOLDER: &str = ".kbake-ready";
    /// The format that this kbake writes.
    pub const FORMAT: u32 = 1;

    /// Reads the description in an image's folder.
    pub fn load(folder: &Path) -> Result<Self> {
        load(folder)
    }
}

/// How a machine starts its boot loader.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Firmware {
    /// From the disk's first sector.
    Bios,
    /// From the EFI system partition.
    Uefi,
}

/// What an image was asked to have beyond a plain node. `image.json` and a lock name those that it has.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Features {
    /// Its boot loader and kernel are signed.
    #[serde(skip_serializing_if = "Not::not")]
    pub secure_boot: bool,
    /// It has the hardening overlay.
    #[serde(skip_serializing_if = "Not::not")]
    pub hardened: bool,
}

impl Features {
    /// Those of the image in `folder`.
    pub fn load(folder: &Path) -> Result<Self> {
        load(folder)
    }
}

fn load<T: DeserializeOwned>(folder: &Path) -> Result<T> {
    let path = folder.join(Image::FILE);
    let bytes = small_file::read(&path).hint("name a folder that `kbake image` wrote").invalid()?;
    stored::parse(&bytes, path.display(), Image::FORMAT, "bake the image again")
}
