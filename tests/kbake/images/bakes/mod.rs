//! Real bakes from Debian's real archive, and real boots.

mod arm64;
pub(crate) mod arm64_node;
mod at_boot;
mod boots;
mod containerd;
mod contents;
mod distros;
mod drivers;
mod failures;
mod formats;
mod hardening;
mod hyperkube;
mod identical;
mod jessie;
mod kubelet;
mod large_preloads;
mod locks;
mod network;
mod raid;
mod rebakes;
mod scanners;
mod scripts;
mod secrets;
mod secure_boot;
mod shell;
mod tree;
pub(crate) mod trixie;
mod verdicts;

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::support::scratch;

/// An emulated guest needs both cores, so bakes and boots take turns, and so do tests with a short time limit.
pub(crate) fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An empty folder for an image that tests share. The next run reuses the space.
fn shared_folder(name: &str) -> PathBuf {
    let folder = scratch().join("images").join(name);
    if folder.exists() {
        fs_err::remove_dir_all(&folder).unwrap();
    }
    fs_err::create_dir_all(&folder).unwrap();
    folder
}
