//! Decides which of an overlay's files and folders only root may read in the image.
//!
//! What other users cannot read on the host stays private. But a checkout under umask 077 closes
//! every file, and the builder's umask must not change the image. So a closed mode counts only
//! where it was clearly chosen, and otherwise the user is asked to say which is meant.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::items::{Content, Item};
use super::settings::Settings;

/// The paths of the private items, or the first item whose mode may be due to a umask.
///
/// `items` lists parents first. An item with a mode under `[paths]` gets that mode, so is left out.
/// `top_mode` is the mode of the overlay's own folder.
pub(super) fn private_paths<'a>(
    items: &'a [Item],
    settings: &Settings,
    top_mode: u32,
    umask: u32,
) -> Result<BTreeSet<PathBuf>, &'a Item> {
    let stated = settings.by_absolute_path();
    let mut private = BTreeSet::<PathBuf>::new();
    let mut open = BTreeSet::from_iter((top_mode & 0o001 != 0).then_some(Path::new("/")));
    for item in items.iter().filter(|item| !matches!(item.content, Content::Link(_))) {
        if is_open_to_others(item) {
            open.insert(&item.path);
        }
        if stated.get(&item.path).is_some_and(|settings| settings.mode().is_some()) {
            continue;
        }
        let is_in_private_folder = item.path.parent().is_some_and(|it| private.contains(it));
        // A umask that closed this item would also have closed the folders that were made with it.
        let is_in_open_folder = item.path.ancestors().any(|folder| open.contains(folder));
        let is_private = match settings.private {
            Some(all_private) => all_private,
            None if is_in_private_folder => true,
            None if is_open_to_others(item) => false,
            None if is_in_open_folder && item.host_mode != default_mode(item, umask) => true,
            None => return Err(item),
        };
        if is_private {
            private.insert(item.path.clone());
        }
    }
    Ok(private)
}

/// Whether any user can read the file, or enter the folder.
fn is_open_to_others(item: &Item) -> bool {
    let permission = if matches!(item.content, Content::Folder) { 0o001 } else { 0o004 };
    item.host_mode & permission != 0
}

/// The mode that `item` would get if it were created under `umask`.
fn default_mode(item: &Item, umask: u32) -> u32 {
    let requested = if item.host_mode & 0o100 != 0 { 0o777 } else { 0o666 };
    requested & !umask
}

/// Read from `/proc`, because the system call can report the umask only by changing it.
pub(super) fn umask() -> Result<u32> {
    let status = fs_err::read_to_string("/proc/self/status")?;
    let octal = status.lines().find_map(|line| line.strip_prefix("Umask:"));
    Ok(u32::from_str_radix(octal.context("/proc/self/status has no umask")?.trim(), 8)?)
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    /// `modes` are those of the overlay's folder, `/etc`, `/etc/agent` and `/etc/agent/key`.
    fn decide(modes: [u32; 4], umask: u32, settings: &str) -> Result<String, String> {
        let item = |path: &str, host_mode, content| Item { path: path.into(), host_mode, content };
        let items = [
            item("/etc", modes[1], Content::Folder),
            item("/etc/agent", modes[2], Content::Folder),
            item("/etc/agent/key", modes[3], Content::Text("secret")),
        ];
        match private_paths(&items, &toml::from_str(settings).unwrap(), modes[0], umask) {
            Ok(paths) => Ok(paths.iter().map(|it| it.to_str().unwrap()).join(" ")),
            Err(unclear) => Err(unclear.path.display().to_string()),
        }
    }

    #[test]
    fn a_closed_mode_is_kept_where_no_umask_explains_it() {
        let (key, both) = ("/etc/agent/key", "/etc/agent /etc/agent/key");
        for (modes, umask, expected) in [
            ([0o755, 0o755, 0o755, 0o644], 0o077, Ok("")),
            ([0o700, 0o775, 0o775, 0o664], 0o022, Ok("")),
            ([0o700, 0o755, 0o755, 0o600], 0o022, Ok(key)),
            ([0o755, 0o755, 0o755, 0o400], 0o077, Ok(key)),
            ([0o755, 0o755, 0o700, 0o644], 0o022, Ok(both)),
            ([0o755, 0o755, 0o755, 0o600], 0o077, Err(key)),
            ([0o700, 0o700, 0o700, 0o600], 0o022, Err("/etc")),
            ([0o750, 0o750, 0o750, 0o640], 0o027, Err("/etc")),
        ] {
            let expected = expected.map(String::from).map_err(String::from);
            assert_eq!(decide(modes, umask, ""), expected, "{modes:?}");
        }
    }

    #[test]
    fn the_settings_give_one_answer_for_every_umask() {
        let stated = "private = true\npaths.'etc/agent/key'.mode = '0644'";
        for umask in [0o002, 0o022, 0o027, 0o077] {
            let modes = [0o777, 0o777, 0o777, 0o666].map(|mode| mode & !umask);
            assert_eq!(decide(modes, umask, "private = false").unwrap(), "");
            assert_eq!(decide(modes, umask, stated).unwrap(), "/etc /etc/agent");
        }
    }
}
