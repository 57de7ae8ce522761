//! Finds QEMU and its firmware, and whether KVM really works here.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use kbake_common::error::Advise;
use kbake_common::image::{Architecture, Firmware};
use kbake_common::progress::Progress;
use kbake_common::task::cores;
use tokio::process::Command;

use crate::host;
use crate::sandbox::tether;

const INSTALL: &str = "install it: sudo apt-get install qemu-system-x86 qemu-utils ovmf";
/// Where Debian, Ubuntu, Fedora and Arch keep UEFI firmware.
const UEFI_FIRMWARE: [&str; 4] = [
    "/usr/share/OVMF/OVMF_CODE_4M.fd",
    "/usr/share/OVMF/OVMF_CODE.fd",
    "/usr/share/edk2/ovmf/OVMF_CODE.fd",
    "/usr/share/edk2/x64/OVMF_CODE.4m.fd",
];
const KVM: [&str; 4] = ["-accel", "kvm", "-cpu", "host"];
/// The oldest instructions that today's distros ask for, as newer ones are slow to emulate. It is
/// not Intel's, or Linux would guard against Meltdown, which is slower still.
const EMULATION: [&str; 4] =
    ["-accel", "tcg,thread=multi", "-cpu", "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt"];

#[derive(Clone)]
pub(crate) struct Qemu {
    system: PathBuf,
    image_tool: PathBuf,
    processor: [&'static str; 4],
    processors: usize,
    uefi: Option<&'static str>,
}

pub(crate) fn uefi_firmware() -> Result<&'static str> {
    let found = UEFI_FIRMWARE.into_iter().find(|path| Path::new(path).exists());
    found.context("no UEFI firmware is installed").hint(INSTALL)
}

impl Qemu {
    /// QEMU with KVM, neither of them tried yet.
    pub(crate) fn locate(architecture: Architecture, firmware: Firmware) -> Result<Self> {
        let program = |name: &str| {
            host::find_program(name)
                .with_context(|| format!("{name} is not installed"))
                .hint(INSTALL)
        };
        Ok(Self {
            system: program(&format!("qemu-system-{}", architecture.machine()))?,
            image_tool: program("qemu-img")?,
            processor: KVM,
            processors: cores().min(2),
            uefi: (firmware == Firmware::Uefi).then(uefi_firmware).transpose()?,
        })
    }

    /// The same, emulating if KVM does not work.
    pub(super) async fn tried(self, progress: &dyn Progress) -> Self {
        if self.kvm_works().await {
            return self;
        }
        progress
            .info("KVM does not work here, so the machine is emulated and each boot takes minutes");
        Self { processor: EMULATION, ..self }
    }

    /// The same with one processor, if it is emulated.
    ///
    /// Before QEMU 8.1 (its commit deba78709a), one emulated processor can go on running code that
    /// another has patched. Linux patches itself by way of a breakpoint, and dies on meeting that.
    pub(super) fn without_races(&self) -> Option<Self> {
        (self.processor == EMULATION).then(|| Self { processors: 1, ..self.clone() })
    }

    /// What the emulator calls itself, if both programs run.
    pub(crate) async fn version(&self) -> Result<String> {
        let ask = |program| tether::output(program, ["--version"]);
        let (version, _) =
            tokio::try_join!(ask(&self.system), ask(&self.image_tool)).hint(INSTALL)?;
        Ok(version.split(['(', '\n']).next().unwrap_or_default().trim().to_owned())
    }

    /// `/dev/kvm` can open and still run nothing. With no disk, a BIOS that does run resets at once.
    pub(crate) async fn kvm_works(&self) -> bool {
        let mut command = self.bare_machine();
        command.args(["-boot", "reboot-timeout=0"]).stdout(Stdio::null()).stderr(Stdio::null());
        let status = tokio::time::timeout(Duration::from_secs(3), command.status()).await;
        status.is_ok_and(|status| status.is_ok_and(|status| status.success()))
    }

    fn bare_machine(&self) -> Command {
        let mut command = tether::command(&self.system);
        command.args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"]);
        command.args(self.processor).stdin(Stdio::null());
        command
    }

    /// A machine with no disk, whose network has a DHCP server and leads nowhere.
    pub(super) fn machine(&self) -> Command {
        let mut command = self.bare_machine();
        command.args(["-m", "2G", "-smp", &self.processors.to_string()]);
        command.args([
            "-nic",
            "user,model=virtio-net-pci,restrict=on",
            "-device",
            "virtio-rng-pci",
        ]);
        if let Some(firmware) = self.uefi {
            command.args(["-drive", &format!("if=pflash,format=raw,readonly=on,file={firmware}")]);
        }
        command
    }

    /// Makes `overlay` a disk of `size` bytes that reads as `base` and keeps all writes to itself.
    pub(super) async fn create_overlay(
        &self,
        base: &Path,
        overlay: &Path,
        size: u64,
    ) -> Result<()> {
        let options = ["create", "-q", "-f", "qcow2", "-F", "raw", "-b"].map(OsStr::new);
        let size = size.to_string();
        let operands = [base.as_os_str(), overlay.as_os_str(), size.as_ref()];
        tether::output(&self.image_tool, [&options[..], &operands].concat()).await.map(drop)
    }
}
