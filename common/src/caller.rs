//! Under sudo, what kbake leaves behind belongs to the user who called it, not to root.

use std::io;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::{Path, PathBuf};

use anyhow::Context;
use nix::unistd::{Uid, User};

use crate::error::Advise;

/// The user and group that called sudo, if the environment names them.
pub fn behind_sudo() -> Option<(u32, u32)> {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    Some((id("SUDO_UID")?, id("SUDO_GID")?))
}

/// Gives the caller something that kbake has just made as root.
pub fn hand_over(path: &Path) -> io::Result<()> {
    if let Some((uid, gid)) = behind_sudo()
        && fs_err::symlink_metadata(path)?.uid() == 0
    {
        // A file system with no owners, such as FAT, refuses, and there it does not matter.
        let _ = lchown(path, Some(uid), Some(gid));
    }
    Ok(())
}

/// Makes a folder and its missing parents. Those that exist keep their owner.
pub fn create_folder(path: &Path) -> io::Result<()> {
    let missing: Vec<_> =
        path.ancestors().take_while(|it| !it.as_os_str().is_empty() && !it.exists()).collect();
    fs_err::create_dir_all(path)?;
    missing.into_iter().try_for_each(hand_over)
}

/// The caller's home, although sudo sets `HOME` to root's.
pub fn home() -> Option<PathBuf> {
    let caller = behind_sudo().filter(|_| Uid::effective().is_root());
    let caller = caller.and_then(|(uid, _)| User::from_uid(uid.into()).ok()?);
    caller.map(|user| user.dir).or_else(std::env::home_dir)
}

/// Where the caller's cache is, or would be.
pub fn cache_folder() -> anyhow::Result<PathBuf> {
    // An empty variable counts as unset, as CI systems pass them that way.
    let named = |name| std::env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
    let cache_home = || named("XDG_CACHE_HOME").or_else(|| Some(home()?.join(".cache")));
    (named("KBAKE_CACHE_DIR").or_else(|| Some(cache_home()?.join("kbake"))))
        .context("there is no home folder for the cache")
        .hint("set KBAKE_CACHE_DIR")
}
