//! `image.json`: all that booting or publishing a baked image needs to know about it.

use std::ops::{Not, Range};
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::architecture::Architecture;
use crate::digest::Digest;
use crate::error::Advise;
use crate::provider::Providers;
use crate::{small_file, stored};

/// The files that `publish` and `verify` write into an image's folder. Each is about one disk, so a
/// bake that replaces the disk removes them.
pub const RESULT_FILES: [&str; 9] = [
    "amis.json",
    "azure.json",
    "gce.json",
    "openstack.json",
    "amis-trial-failed.json",
    "azure-trial-failed.json",
    "gce-trial-failed.json",
    "openstack-trial-failed.json",
    VERIFY_FAILED_FILE,
];
/// The file that records a failed `verify` until the image passes.
pub const VERIFY_FAILED_FILE: &str = "verify-failed.json";

/// The description of one baked image.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    /// The version of this file's format.
    pub format: u32,
    /// The version of kbake that baked the image.
    pub kbake: String,
    /// The name that the user gave the image, or else its distro's. kbake 0.2.0 wrote none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The id of the image's lock, which a node has in `/etc/kbake-release`. kbake 0.2.0 wrote none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lock_id: Option<Digest>,
    /// The image's date. It comes from the bake's inputs and not from the clock, so that bakes are reproducible.
    pub created: jiff::Timestamp,
    /// The name of the distro's recipe, such as `trixie`.
    pub distro: String,
    /// The processor architecture.
    pub architecture: Architecture,
    /// The kernel's release, as `uname -r` prints it.
    pub kernel: String,
    /// The installed Kubernetes release.
    pub kubernetes: Kubernetes,
    /// The installed container runtime.
    pub runtime: Runtime,
    /// The container images that a node imports at boot.
    pub preloaded_images: Vec<String>,
    /// The account that gets the instance's SSH key.
    pub user: String,
    /// The firmware and devices that the image supports.
    pub hardware: Hardware,
    /// The raw disk.
    pub disk: Disk,
    /// The optional features that the image was baked with.
    #[serde(flatten)]
    pub features: Features,
    /// The disk's file in each format that the bake was asked for. kbake 0.1.0 listed none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub formats: Vec<DiskFile>,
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
    /// A digest that skips the file's holes: see [`crate::sparse::quick_digest`]. Older images lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sparse_digest: Option<Digest>,
    /// The byte range of the root partition.
    pub root: Range<u64>,
    /// The byte ranges that an upload must write, even where they are zeros. The rest is free space.
    pub used: Vec<Range<u64>>,
}

/// A file that holds an image's disk in one format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskFile {
    /// The format's name, such as `qcow2`.
    pub format: String,
    /// The file's name, beside `image.json`.
    pub file: String,
    /// The file's length in bytes.
    pub size: u64,
    /// The digest of the whole file.
    pub digest: Digest,
}

impl Image {
    /// The file's name in an image's folder.
    pub const FILE: &str = "image.json";
    /// The folder from which a bake moves its files into an image's folder. While it is there,
    /// that folder may hold parts of two images.
    pub const READY_FOLDER: &str = ".kbake-ready";
    /// The format that this kbake writes.
    pub const FORMAT: u32 = 1;

    /// The image's name, unless that is only its distro's.
    pub fn custom_name(&self) -> Option<&str> {
        self.name.as_deref().filter(|name| *name != self.distro)
    }

    /// Reads the description in an image's folder.
    pub fn load(folder: &Path) -> Result<Self> {
        let path = folder.join(Self::FILE);
        let bytes =
            small_file::read(&path).hint("name a folder that `kbake image` wrote").invalid()?;
        stored::parse(&bytes, path.display(), Self::FORMAT, "bake the image again")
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

/// An image's optional features. `image.json` and a lock list only those that are on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Features {
    /// The boot loader and kernel are signed.
    #[serde(skip_serializing_if = "Not::not")]
    pub secure_boot: bool,
    /// The hardening overlay is applied.
    #[serde(skip_serializing_if = "Not::not")]
    pub hardened: bool,
    /// NVIDIA's driver is installed.
    #[serde(skip_serializing_if = "Not::not")]
    pub nvidia: bool,
    /// The platforms whose extra packages and settings are installed.
    #[serde(skip_serializing_if = "Providers::is_empty")]
    pub providers: Providers,
}
