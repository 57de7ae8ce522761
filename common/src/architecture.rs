//! The processor families that kbake bakes for.

use std::str::FromStr;

use anyhow::{Context, Result};
use derive_more::Display;
use serde::{Deserialize, Serialize};

/// A processor family.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[display("{}", self.as_str())]
pub enum Architecture {
    /// x86-64.
    Amd64,
    /// AArch64.
    Arm64,
}

impl Architecture {
    /// The architecture of the machine that kbake runs on.
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::Amd64 };

    /// The name in Debian, Go and OCI.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    /// The name in `uname`, QEMU and Glance.
    pub fn machine(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    /// The name in GRUB and EC2.
    pub fn platform(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "arm64",
        }
    }

    /// The name of the default boot loader, which UEFI firmware starts when it has no boot entry
    /// for a disk.
    pub fn efi_loader(self) -> &'static str {
        match self {
            Self::Amd64 => "BOOTX64.EFI",
            Self::Arm64 => "BOOTAA64.EFI",
        }
    }
}

impl FromStr for Architecture {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_meant = |it: &Self| {
            [it.as_str(), it.machine()].iter().any(|name| name.eq_ignore_ascii_case(text))
        };
        [Self::Amd64, Self::Arm64].into_iter().find(is_meant).context("expected amd64 or arm64")
    }
}
