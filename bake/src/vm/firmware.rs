//! The UEFI firmware that is installed, for each architecture, with and without Secure Boot.

use std::path::Path;

use anyhow::{Context, Result};
use kbake_common::architecture::Architecture::{self, Amd64, Arm64};
use kbake_common::error::Advise;

/// Where Debian, Ubuntu, Fedora and Arch install UEFI firmware that does not enforce Secure Boot.
const PLAIN: [(Architecture, &str); 7] = [
    (Amd64, "/usr/share/OVMF/OVMF_CODE_4M.fd"),
    (Amd64, "/usr/share/OVMF/OVMF_CODE.fd"),
    (Amd64, "/usr/share/edk2/ovmf/OVMF_CODE.fd"),
    (Amd64, "/usr/share/edk2/x64/OVMF_CODE.4m.fd"),
    (Arm64, "/usr/share/AAVMF/AAVMF_CODE.fd"),
    (Arm64, "/usr/share/edk2/aarch64/QEMU_EFI-pflash.raw"),
    (Arm64, "/usr/share/edk2/aarch64/QEMU_CODE.fd"),
];
/// Pairs of files for Secure Boot: the firmware, and its variable store with Microsoft's keys.
const SECURE: [(Architecture, &str, &str); 3] = [
    (Amd64, "/usr/share/OVMF/OVMF_CODE_4M.ms.fd", "/usr/share/OVMF/OVMF_VARS_4M.ms.fd"),
    (
        Amd64,
        "/usr/share/edk2/ovmf/OVMF_CODE.secboot.fd",
        "/usr/share/edk2/ovmf/OVMF_VARS.secboot.fd",
    ),
    (Arm64, "/usr/share/AAVMF/AAVMF_CODE.ms.fd", "/usr/share/AAVMF/AAVMF_VARS.ms.fd"),
];

#[derive(Clone, Copy)]
pub(crate) struct Uefi {
    pub(crate) code: &'static str,
    /// The variable store with Microsoft's keys. It is set only when Secure Boot is to be enforced.
    pub(super) keys: Option<&'static str>,
}

impl Uefi {
    pub(crate) fn find(architecture: Architecture) -> Result<Self> {
        let found =
            PLAIN.into_iter().find(|&(its, code)| its == architecture && Path::new(code).exists());
        let (_, code) =
            found.context("no UEFI firmware is installed").hint(remedy(architecture))?;
        Ok(Self { code, keys: None })
    }

    pub(crate) fn find_secure(architecture: Architecture) -> Result<Self> {
        let found = SECURE
            .into_iter()
            .find(|&(its, _, keys)| its == architecture && Path::new(keys).exists());
        let (_, code, keys) = found
            .context("no UEFI firmware with Microsoft's keys is installed")
            .hint(remedy(architecture))?;
        Ok(Self { code, keys: Some(keys) })
    }

    /// QEMU's options to load this firmware. A guest's changes to the UEFI variables are thrown
    /// away.
    pub(super) fn options(self) -> Vec<String> {
        let code = format!("if=pflash,format=raw,readonly=on,file={}", self.code);
        let keys = self.keys.map(|keys| format!("if=pflash,format=raw,snapshot=on,file={keys}"));
        [code].into_iter().chain(keys).flat_map(|drive| ["-drive".to_owned(), drive]).collect()
    }
}

/// The hint to give when QEMU or its firmware is not installed.
pub(super) fn remedy(architecture: Architecture) -> String {
    let packages = if architecture == Arm64 {
        "qemu-system-arm qemu-utils qemu-efi-aarch64 ipxe-qemu"
    } else {
        "qemu-system-x86 qemu-utils ovmf"
    };
    format!("install it: sudo apt-get install {packages}")
}
