//! Under sudo, makes the files that kbake writes belong to the user who ran sudo, and not to root.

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

/// Under sudo, changes the owner of `path` from root to the user who ran sudo.
pub fn hand_over(path: &Path) -> io::Result<()> {
    if let Some((uid, gid)) = behind_sudo()
        && fs_err::symlink_metadata(path)?.uid() == 0
    {
        // Ignore a failure: file systems without owners, such as FAT, refuse the change and do not
        // need it.
        let _ = lchown(path, Some(uid), Some(gid));
    }
    Ok(())
}

/// Makes a folder and its missing parents, and hands the new ones over to the user who ran sudo.
pub fn create_folder(path: &Path) -> io::Result<()> {
    let missing: Vec<_> =
        path.ancestors().take_while(|it| !it.as_os_str().is_empty() && !it.exists()).collect();
    fs_err::create_dir_all(path)?;
    missing.into_iter().try_for_each(hand_over)
}

/// The user's home folder. Under sudo, it is that of the user who ran sudo, whatever `HOME` says.
pub fn home() -> Option<PathBuf> {
    let caller = behind_sudo().filter(|_| Uid::effective().is_root());
    let caller = caller.and_then(|(uid, _)| User::from_uid(uid.into()).ok()?);
    caller.map(|user| user.dir).or_else(std::env::home_dir)
}

/// The folder of the user's cache, which may not exist yet.
pub fn cache_folder() -> anyhow::Result<PathBuf> {
    // An empty variable counts as unset, since CI systems pass unset ones that way.
    let named = |name| std::env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
    let cache_home = || named("XDG_CACHE_HOME").or_else(|| Some(home()?.join(".cache")));
    (named("KBAKE_CACHE_DIR").or_else(|| Some(cache_home()?.join("kbake"))))
        .context("there is no home folder for the cache")
        .hint("set KBAKE_CACHE_DIR")
}
