//! The rules that keep a user's secrets out of what kbake copies, bakes and uploads.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// The mode of content that anyone may read.
pub const PUBLIC: u32 = 0o777;

/// Version control keeps a project's whole history in these, and often a token in a remote's URL.
const VERSION_CONTROL: [&str; 5] = [".bzr", ".git", ".hg", ".jj", ".svn"];

/// By convention, `.env.example` and the like show the variables without their values.
const SAMPLE_ENDINGS: [&str; 4] = [".dist", ".example", ".sample", ".template"];

/// Whether a file or folder of this name is a local working file: version control data, or a
/// `.env` file of secrets.
///
/// Code that copies a folder leaves these out and says so, unless the user named the file itself.
pub fn is_local_only(name: &OsStr) -> bool {
    let name = name.to_string_lossy().to_ascii_lowercase();
    let is_env_file = name == ".env" || name == ".envrc" || name.starts_with(".env.");
    let is_sample = SAMPLE_ENDINGS.iter().any(|ending| name.ends_with(ending));
    VERSION_CONTROL.contains(&name.as_str()) || (is_env_file && !is_sample)
}

/// The mode of a source file or folder, to pass to [`restrict_mode`].
pub fn readers(metadata: &Metadata) -> u32 {
    let mode = metadata.mode();
    if metadata.is_dir() {
        // Whoever cannot enter a folder cannot read what is in it.
        let may_enter = (mode & 0o011) << 2;
        with_group_check(0o700 | may_enter, metadata)
    } else if metadata.is_file() {
        with_group_check(mode, metadata)
    } else {
        // The mode of a pipe says nothing about its content.
        PUBLIC
    }
}

/// A copy belongs to this process's group, which must not gain what only another group could read.
fn with_group_check(mode: u32, metadata: &Metadata) -> u32 {
    let is_other_group = metadata.gid() != rustix::process::getegid().as_raw();
    if is_other_group && mode & 0o004 == 0 { mode & !0o070 } else { mode }
}

/// What the folders that lead to the file at `path` allow, to pass to [`restrict_mode`].
///
/// `root` is the user's argument. It counts, and so do the folders below it and those that a
/// relative `root` names on its way. The folders further up do not: a home folder or a checkout
/// from `mktemp -d` is closed whether or not its files are secret.
pub fn readers_below(root: &Path, path: &Path) -> u32 {
    let is_on_the_way = |folder: &Path| root.is_relative() && folder.file_name().is_some();
    let folders =
        path.ancestors().skip(1).filter(|folder| folder.starts_with(root) || is_on_the_way(folder));
    let modes = folders.filter_map(|folder| folder.metadata().ok()).map(|folder| readers(&folder));
    modes.fold(PUBLIC, |all, mode| all & mode)
}

/// Whether others may not read a file with this `mode`.
pub fn is_private(mode: u32) -> bool {
    mode & 0o004 == 0
}

/// `copy_mode` without the permissions that `source_mode` denies to the group and to others.
///
/// Only reading counts: a group that may read the source keeps all that `copy_mode` gives it.
pub fn restrict_mode(copy_mode: u32, source_mode: u32) -> u32 {
    let denied_to_group = if source_mode & 0o040 == 0 { 0o070 } else { 0 };
    let denied_to_others = if source_mode & 0o004 == 0 { 0o007 } else { 0 };
    copy_mode & !(denied_to_group | denied_to_others)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_and_history_are_local_and_their_lookalikes_are_not() {
        for name in [".env", ".ENV", ".env.production", ".envrc", ".git", ".svn"] {
            assert!(is_local_only(name.as_ref()), "{name}");
        }
        for name in [".env.example", ".environment", "kubelet.env", ".gitignore", ".well-known"] {
            assert!(!is_local_only(name.as_ref()), "{name}");
        }
    }

    #[test]
    fn a_copy_is_readable_only_by_those_who_can_read_the_source() {
        assert_eq!(restrict_mode(0o664, 0o600), 0o600);
        assert_eq!(restrict_mode(0o755, 0o750), 0o750);
        assert_eq!(restrict_mode(0o664, 0o444), 0o664);
    }
}
