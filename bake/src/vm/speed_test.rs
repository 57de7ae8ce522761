//! A boot disk that counts down and then resets the machine. How long that takes shows whether KVM
//! runs guests at full speed.

use std::time::Duration;

use kbake_common::size::MIB;

/// The time allowed. Working KVM needs a hundredth of it, and KVM that interprets needs several
/// times more.
pub(super) const LIMIT: Duration = Duration::from_secs(3);

const PROGRAM: [&[u8]; 6] = [
    b"\x66\xb9\x00\x00\x00\x04", // mov ecx, 1 << 26
    b"\x66\x49",                 // again: dec ecx
    b"\x75\xfc",                 // jnz again
    b"\xb0\xfe",                 // mov al, 0xfe
    b"\xe6\x64",                 // out 0x64, al: the keyboard's controller resets the machine.
    b"\xf4",                     // hlt
];

pub(super) fn boot_disk() -> Vec<u8> {
    let mut disk = PROGRAM.concat();
    // The BIOS needs a disk of at least one cylinder, with the boot signature at the end of its
    // first sector.
    disk.resize(MIB as usize, 0);
    disk[510..512].copy_from_slice(b"\x55\xaa");
    disk
}
