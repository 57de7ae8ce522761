//! The kernel's list of emulators, binfmt_misc. From Linux 6.7 a user namespace can have its own,
//! which the host never sees and which goes with the namespace.

use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Result};
use kbake_common::architecture::Architecture;
use rustix::mount::{MountFlags, mount};

/// An environment variable that configures the emulator, and is set for every command.
pub(super) static VARIABLE: OnceLock<(&str, &str)> = OnceLock::new();

/// The start of a 64-bit little-endian ELF program, up to the number of its machine.
const MAGIC: &str = r"\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00";
/// The bits of [`MAGIC`] that must match. It accepts any OS ABI, and position-independent programs.
const MASK: &str =
    r"\xff\xff\xff\xff\xff\xff\xff\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff";

/// Mounts an empty binfmt_misc at `folder`. Returns false if the kernel does not allow that.
pub(super) fn open(folder: &Path) -> Result<bool> {
    fs_err::create_dir(folder)?;
    Ok(mount("binfmt_misc", folder, "binfmt_misc", MountFlags::empty(), None).is_ok())
}

pub(super) fn add(folder: &Path, architecture: Architecture, program: &Path) -> Result<()> {
    // Use a copy, because the file in the cache is not executable and its path may be too long.
    let copy = folder.with_file_name("emulator");
    fs_err::copy(program, &copy)?;
    fs_err::set_permissions(&copy, PermissionsExt::from_mode(0o755))?;
    let opened = fs_err::File::open(&copy)?;
    let path = format!("/proc/self/fd/{}", opened.as_raw_fd());

    let machine = if architecture == Architecture::Arm64 { r"\xb7\x00" } else { r"\x3e\x00" };
    // F opens the emulator now, so that no tree needs to hold it. P keeps a program's own name.
    let entry = format!(":kbake:M::{MAGIC}{machine}:{MASK}:{path}:FP");
    fs_err::write(folder.join("register"), entry).context("the kernel refused the emulator")?;
    if architecture == Architecture::Arm64 {
        // QEMU's default processor has pointer authentication, which is slow to emulate.
        VARIABLE.get_or_init(|| ("QEMU_CPU", "cortex-a72"));
    }
    Ok(())
}
