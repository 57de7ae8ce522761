//! Under sudo, what kbake leaves behind belongs to the user who called it, not to root.

use std::io;
use std::path::{Path, PathBuf};

use nix::unistd::{Uid, User};

/// The user and group behind sudo.
fn behind_sudo() -> Option<(u32, u32)> {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    Some((id("SUDO_UID")?, id("SUDO_GID")?)).filter(|_| Uid::effective().is_root())
}

/// The caller's home, although sudo sets `HOME` to root's.
pub(crate) fn home() -> Option<PathBuf> {
    let caller = behind_sudo().and_then(|(uid, _)| User::from_uid(uid.into()).ok()?);
    caller.map(|user| user.dir).or_else(std::env::home_dir)
}

/// Gives the caller something that kbake has just made.
pub(crate) fn hand_over(path: &Path) -> io::Result<()> {
    match behind_sudo() {
        Some((uid, gid)) => fs_err::os::unix::fs::lchown(path, Some(uid), Some(gid)),
        None => Ok(()),
    }
}

/// Makes a folder and its missing parents. Those that exist keep their owner.
pub(crate) fn create_folder(path: &Path) -> io::Result<()> {
    let missing: Vec<_> =
        path.ancestors().take_while(|it| !it.as_os_str().is_empty() && !it.exists()).collect();
    fs_err::create_dir_all(path)?;
    missing.into_iter().try_for_each(hand_over)
}
