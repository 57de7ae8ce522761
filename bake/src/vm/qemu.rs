//! Finds QEMU and its firmware, and whether KVM really works here.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::Result;
use kbake_common::architecture::Architecture;
use kbake_common::error::Advise;
use kbake_common::image::Firmware;
use kbake_common::progress::Progress;
use kbake_common::task::cores;
use tokio::process::Command;

use super::disk::Disk;
use super::firmware::{Uefi, remedy};
use super::speed_test;
use crate::host::{self, HostCommand};

/// The processor to emulate for amd64. It has only the instructions that today's distros require,
/// as newer ones are slow to emulate. It claims to be an Atom of 2011, which does not speculate, so
/// Linux leaves out its slow Spectre mitigations.
const EMULATED_PROCESSOR: &str =
    "qemu64,vendor=GenuineIntel,family=6,model=54,-svm,+ssse3,+sse4.1,+sse4.2,+popcnt";
/// The processor to emulate for arm64. It lacks pointer authentication and SVE, which are slow to
/// emulate.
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
    /// Finds QEMU's programs and firmware. It assumes that KVM works until [`Self::tried`] has
    /// tested that.
    pub fn locate(architecture: Architecture, firmware: Firmware) -> Result<Self> {
        let program = |name: &str| host::find_program(name).hint(remedy(architecture));
        Ok(Self {
            system: program(&format!("qemu-system-{}", architecture.machine()))?,
            image_tool: program("qemu-img")?,
            host_command: HostCommand::default(),
            accelerator: Accelerator::Kvm,
            processors: cores().min(2),
            architecture,
            // Only amd64 machines have a BIOS, so all others boot by UEFI.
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

    /// If Secure Boot `is_enforced`, boots guests by firmware that has Microsoft's keys.
    pub(crate) fn with_secure_boot(self, is_enforced: bool) -> Result<Self> {
        if !is_enforced {
            return Ok(self);
        }
        Ok(Self { uefi: Some(Uefi::find_secure(self.architecture)?), ..self })
    }

    /// For a caller that is not kbake itself, such as a test: starts QEMU through the program
    /// `kbake`, which makes sure that it dies with the caller.
    pub fn started_through(self, kbake: &Path) -> Self {
        Self { host_command: HostCommand::through(kbake), ..self }
    }

    /// Tests KVM, and falls back to emulation if it does not work.
    pub async fn tried(self, progress: &dyn Progress) -> Self {
        if self.kvm_works().await {
            return self;
        }
        progress
            .info("KVM does not work here, so the machine is emulated and each boot takes minutes");
        Self { accelerator: Accelerator::Parallel, ..self }
    }

    /// A QEMU that emulates one processor on one thread, or `None` if this one is not
    /// multi-threaded emulation.
    ///
    /// Before QEMU 8.1 (its commit deba78709a), one emulated processor can go on running code that
    /// another has changed. Linux patches its own code by inserting a temporary breakpoint, and
    /// panics if it hits a stale one. A boot that fails this way is repeated on one thread.
    pub fn without_races(&self) -> Option<Self> {
        (self.accelerator == Accelerator::Parallel).then(|| self.clone().on_one_thread())
    }

    /// A QEMU that emulates one processor on one thread, even where KVM works.
    pub fn on_one_thread(self) -> Self {
        Self { accelerator: Accelerator::Serial, processors: 1, ..self }
    }

    pub(crate) fn is_emulating(&self) -> bool {
        self.accelerator != Accelerator::Kvm
    }

    /// QEMU's name and version. Fails unless both QEMU and `qemu-img` run.
    pub(crate) async fn version(&self) -> Result<String> {
        let ask = |program| self.host_command.output(program, ["--version"]);
        let (version, _) = tokio::try_join!(ask(&self.system), ask(&self.image_tool))
            .hint(remedy(self.architecture))?;
        Ok(version.split(['(', '\n']).next().unwrap_or_default().trim().to_owned())
    }

    /// Whether KVM runs a guest at full speed. Opening `/dev/kvm` is not enough: some nested hosts
    /// cannot run a guest, and PVM runs a kernel far more slowly than QEMU's emulation does.
    pub(crate) async fn kvm_works(&self) -> bool {
        if self.architecture != Architecture::HOST {
            return false;
        }
        if self.architecture != Architecture::Amd64 {
            return std::fs::File::options().write(true).open("/dev/kvm").is_ok();
        }
        let Ok(disk) = Disk::in_memory(&speed_test::boot_disk()) else { return false };
        let mut command = Self { uefi: None, ..self.clone() }.bare_machine();
        command.args(["-no-reboot", "-drive", &disk.drive()]);
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let status = tokio::time::timeout(speed_test::LIMIT, command.status()).await;
        status.is_ok_and(|status| status.is_ok_and(|status| status.success()))
    }

    /// The QEMU command for a machine with no devices, and so with no network.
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
            // Secure Boot firmware protects its keys with System Management Mode, which needs the
            // q35 board.
            (_, Some(_)) => &[
                "-machine",
                "q35,smm=on",
                "-global",
                "driver=cfi.pflash01,property=secure,value=on",
            ],
            _ => &[],
        }
    }
}

impl Disk {
    /// A disk of `size` bytes that starts as a copy of the raw disk `base`, which it never changes.
    pub async fn copy_on_write(qemu: &Qemu, base: &Path, size: u64) -> Result<Self> {
        let mut disk = Self::blank(0)?;
        disk.format = "qcow2";
        let (base, path, size) = (std::path::absolute(base)?, disk.path(), size.to_string());
        let options = ["create", "-q", "-f", "qcow2", "-F", "raw", "-b"].map(OsStr::new);
        let operands = [base.as_os_str(), path.as_os_str(), size.as_ref()];
        qemu.host_command.output(&qemu.image_tool, options.into_iter().chain(operands)).await?;
        Ok(disk)
    }
}
