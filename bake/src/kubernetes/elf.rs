//! Checks that a file is a Linux executable for the image's architecture.

use std::io::Read;
use std::path::Path;

use anyhow::Result;
use kbake_common::architecture::Architecture;
use kbake_common::reject;

/// `e_machine` for each architecture that Kubernetes has been released for.
const MACHINES: [(u16, &str); 6] =
    [(3, "386"), (21, "ppc64le"), (22, "s390x"), (40, "arm"), (62, "amd64"), (183, "arm64")];

pub(crate) fn check_executable(path: &Path, architecture: Architecture) -> Result<()> {
    let mut header = Vec::new();
    fs_err::File::open(path)?.take(20).read_to_end(&mut header)?;
    let machine = match <[u8; 20]>::try_from(header) {
        Ok(
            [0x7f, b'E', b'L', b'F', _, 1, .., low, high]
            | [0x7f, b'E', b'L', b'F', _, 2, .., high, low],
        ) => u16::from_le_bytes([low, high]),
        _ => reject!("it is not a Linux executable"; "use the build for linux-{architecture}"),
    };
    let name = MACHINES.iter().find(|&&(number, _)| number == machine);
    match name.map_or("another architecture", |&(_, name)| name) {
        name if name == architecture.as_str() => Ok(()),
        name => {
            reject!("it is built for {name}, and the image is {architecture}"; "use the build for linux-{architecture}")
        }
    }
}
