//! A PC's disk that counts down and then resets the machine, to tell a real processor from a slow imitation.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use kbake_common::size::MIB;

/// A processor needs a hundredth of this, and KVM's own interpreter several times as long.
pub(super) const LIMIT: Duration = Duration::from_secs(3);

const PROGRAM: [&[u8]; 6] = [
    b"\x66\xb9\x00\x00\x00\x04", // mov ecx, 1 << 26
    b"\x66\x49",                 // again: dec ecx
    b"\x75\xfc",                 // jnz again
    b"\xb0\xfe",                 // mov al, 0xfe
    b"\xe6\x64",                 // out 0x64, al: the keyboard's controller resets the machine.
    b"\xf4",                     // hlt
];

pub(super) fn disk() -> io::Result<File> {
    let disk = tempfile::tempfile()?;
    // The BIOS boots no disk that is smaller than a cylinder, or whose first sector lacks the signature.
    disk.set_len(MIB)?;
    disk.write_all_at(&PROGRAM.concat(), 0)?;
    disk.write_all_at(b"\x55\xaa", 510)?;
    Ok(disk)
}
