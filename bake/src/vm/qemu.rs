//! Finds QEMU and its firmware, and whether KVM really works here.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result};
use kbake_common::architecture::Architecture;
use kbake_common::error::Advise;
use kbake_common::image::Firmware;
use kbake_common::progress::Progress;
use kbake_common::task::cores;
use tokio::process::Command;

use super::firmware::{Uefi, remedy};
use super::speed_test;
use crate::host::{self, HostCommand};

/// The oldest instructions that today's distros ask for, as newer ones are slow to emulate. It passes
/// for an Atom of 2011, which Linux knows not to speculate, and so spares the slow guards against that.
const EMULATED_PROCESSOR: &str =
    "qemu64,vendor=GenuineIntel,family=6,model=54,-svm,+ssse3,+sse4.1,+sse4.2,+popcnt";
/// It has neither signed pointers nor long vectors, which are slow to emulate.
const EMULATED_ARM_PROCESSOR: &str = "cortex-a72";

/// The installed QEMU, and how it runs a guest's processors.
#[derive(Clone)]
pub struct Qemu {
    system: PathBuf,
    image_tool: PathBuf,
    host_command: HostCommand,
    accelerator: Accelerator,
    pub(super) processors: usize,
    architecture: Architecture,
    pub(super) uefi: Option<Uefi>,
}

#[derive(Clone, Copy, PartialEq)]
enum Accelerator {
    Kvm,
    /// Emulation, with a thread for each processor.
    Parallel,
    /// Emulation, with processors that take turns on one thread.
    Serial,
}

impl Accelerator {
    fn options(self, architecture: Architecture) -> [&'static str; 4] {
        let emulated = if architecture == Architecture::Arm64 {
            EMULATED_ARM_PROCESSOR
        } else {
            EMULATED_PROCESSOR
        };
        match self {
            Self::Kvm => ["-accel", "kvm", "-cpu", "host"],
            Self::Parallel => ["-accel", "tcg,thread=multi", "-cpu", emulated],
            Self::Serial => ["-accel", "tcg,thread=single", "-cpu", emulated],
        }
    }
}

impl Qemu {
    /// QEMU with KVM, neither of them tried yet.
    pub fn locate(architecture: Architecture, firmware: Firmware) -> Result<Self> {
        let program = |name: &str| {
            host::find_program(name)
                .with_context(|| format!("{name} is not installed"))
                .hint(remedy(architecture))
        };
        Ok(Self {
            system: program(&format!("qemu-system-{}", architecture.machine()))?,
            image_tool: program("qemu-img")?,
            host_command: HostCommand::default(),
            accelerator: Accelerator::Kvm,
            processors: cores().min(2),
            architecture,
            // Only a PC has a BIOS.
            uefi: (firmware == Firmware::Uefi || architecture != Architecture::Amd64)
                .then(|| Uefi::find(architecture))
                .transpose()?,
        })
    }

    /// Boots guests by UEFI. Fails if that firmware is not installed.
    pub(crate) fn with_uefi(self) -> Result<Self> {
        Ok(Self { uefi: Some(Uefi::find(self.architecture)?), ..self })
    }

    pub(crate) fn firmware(&self) -> Firmware {
        if self.uefi.is_some() { Firmware::Uefi } else { Firmware::Bios }
    }

    /// The same, with firmware that starts only what Microsoft's keys vouch for.
    pub fn with_secure_boot(self) -> Result<Self> {
        Ok(Self { uefi: Some(Uefi::find_secure(self.architecture)?), ..self })
    }

    /// The same for a program that is not kbake, such as a test: `kbake` ties each guest to it.
    pub fn started_through(self, kbake: &Path) -> Self {
        Self { host_command: HostCommand::through(kbake), ..self }
    }

    /// The same, emulating if KVM does not work.
    pub async fn tried(self, progress: &dyn Progress) -> Self {
        if self.kvm_works().await {
            return self;
        }
        progress
            .info("KVM does not work here, so the machine is emulated and each boot takes minutes");
        Self { accelerator: Accelerator::Parallel, ..self }
    }

    /// The same on one thread, if it emulates on several.
    ///
    /// Before QEMU 8.1 (its commit deba78709a), one emulated processor can go on running code that
    /// another has patched. Linux patches itself by way of a breakpoint, and dies on meeting that.
    pub fn without_races(&self) -> Option<Self> {
        let serial = Self { accelerator: Accelerator::Serial, processors: 1, ..self.clone() };
        (self.accelerator == Accelerator::Parallel).then_some(serial)
    }

    pub(crate) fn is_emulating(&self) -> bool {
        self.accelerator != Accelerator::Kvm
    }

    /// What the emulator calls itself, if both programs run.
    pub(crate) async fn version(&self) -> Result<String> {
        let ask = |program| self.host_command.output(program, ["--version"]);
        let (version, _) = tokio::try_join!(ask(&self.system), ask(&self.image_tool))
            .hint(remedy(self.architecture))?;
        Ok(version.split(['(', '\n']).next().unwrap_or_default().trim().to_owned())
    }

    /// `/dev/kvm` can open and still run nothing, or interpret a kernel far more slowly than QEMU, as PVM does.
    pub(crate) async fn kvm_works(&self) -> bool {
        if self.architecture != Architecture::HOST {
            return false;
        }
        if self.architecture != Architecture::Amd64 {
            return std::fs::File::options().write(true).open("/dev/kvm").is_ok();
        }
        let Ok(disk) = speed_test::disk() else { return false };
        let mut command = Self { uefi: None, ..self.clone() }.bare_machine();
        let drive = format!("if=virtio,format=raw,file={}", host::path_of_open(&disk).display());
        command.args(["-no-reboot", "-drive", &drive]);
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let status = tokio::time::timeout(speed_test::LIMIT, command.status()).await;
        status.is_ok_and(|status| status.is_ok_and(|status| status.success()))
    }

    /// A machine with no device at all, and so with no network.
    pub(super) fn bare_machine(&self) -> Command {
        let mut command = self.host_command.command(&self.system);
        command.args(["-nodefaults", "-no-user-config", "-display", "none"]);
        command
            .args(self.accelerator.options(self.architecture))
            .args(self.board())
            .stdin(Stdio::null());
        command
    }

    fn board(&self) -> &'static [&'static str] {
        match (self.architecture, self.uefi.and_then(|uefi| uefi.keys)) {
            (Architecture::Arm64, _) => &["-machine", "virt,gic-version=max"],
            // The firmware guards its keys from a mode that only this board has.
            (_, Some(_)) => &[
                "-machine",
                "q35,smm=on",
                "-global",
                "driver=cfi.pflash01,property=secure,value=on",
            ],
            _ => &[],
        }
    }

    /// Runs `qemu-img`.
    pub(super) async fn image_tool(&self, arguments: &[&OsStr]) -> Result<()> {
        self.host_command.output(&self.image_tool, arguments).await.map(drop)
    }
}
