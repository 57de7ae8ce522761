//! A stand-in for a release for arm64, for the tests that cannot wait for a real one to be built.

use std::path::{Path, PathBuf};

use super::write;

const PROGRAMS: [&str; 6] = [
    "kube-apiserver",
    "kube-controller-manager",
    "kube-proxy",
    "kube-scheduler",
    "kubectl",
    "kubelet",
];

/// A folder of programs that only say their version. It has no file that does, so one of them must be run.
pub(crate) fn release(folder: &Path) -> PathBuf {
    let folder = folder.join("arm64");
    for name in PROGRAMS {
        write(folder.join(name), program("Kubernetes v1.32.3\n"));
    }
    write(folder.join("LICENSE"), "Apache");
    folder
}

/// A static program for Linux on arm64 that prints `text`.
fn program(text: &str) -> Vec<u8> {
    const ADDRESS: u64 = 0x40_0000;
    const HEADERS: u64 = 64 + 56;
    let code: [u32; 8] = [
        0xd280_0020,                            // mov x0, #1
        0x1000_00e1,                            // adr x1, text
        0xd280_0002 | (text.len() as u32) << 5, // mov x2, #length
        0xd280_0808,                            // mov x8, #write
        0xd400_0001,                            // svc #0
        0xd280_0000,                            // mov x0, #0
        0xd280_0ba8,                            // mov x8, #exit
        0xd400_0001,                            // svc #0
    ];
    let size = HEADERS + 32 + text.len() as u64;
    // After the identity: the type, machine and version; the entry and two offsets; flags and sizes.
    let header = [2 | 183 << 16 | 1 << 32, ADDRESS + HEADERS, 64, 0, 64 << 32 | 56 << 48, 1];
    // One segment, to read and run, which is the whole file.
    let segment = [1 | 5 << 32, 0, ADDRESS, ADDRESS, size, size, 0x1_0000];
    let words = header.into_iter().chain(segment).flat_map(u64::to_le_bytes);
    let identity = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".iter().copied();
    identity
        .chain(words)
        .chain(code.into_iter().flat_map(u32::to_le_bytes))
        .chain(text.bytes())
        .collect()
}
