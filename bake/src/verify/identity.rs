//! Looks in the root file system, without mounting it, for what no two nodes may share.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use ext4plus::Ext4;
use ext4plus::error::Ext4Error;

use super::check::Check;
use crate::formats::raw::open_root;

/// Each check, and the files that fail it if they have any content. `*` ends a name.
const TRACES: [(&str, &[&str]); 4] = [
    ("it has no machine-id", &["/etc/machine-id", "/var/lib/dbus/machine-id"]),
    ("it has no SSH host key", &["/etc/ssh/ssh_host_*"]),
    ("it has no cloud-init state", &["/var/lib/cloud/instances/*", "/var/lib/cloud/data/*"]),
    (
        "it has no lease or random seed",
        &[
            "/var/lib/dhcp/*",
            "/var/lib/dhcpcd/*",
            "/var/lib/systemd/random-seed",
            "/var/lib/urandom/*",
        ],
    ),
];

pub(super) fn checks(disk: &Path, root_offset: u64) -> Vec<Check> {
    let root = match open_root(disk, root_offset) {
        Ok(root) => root,
        Err(error) => return vec![Check::new("disk", "its root can be read", Err(error))],
    };
    let traces = TRACES.map(|(name, patterns)| Check::new("disk", name, no_trace(&root, patterns)));
    traces
        .into_iter()
        .chain([Check::new("disk", "no account has a password", no_password(&root))])
        .collect()
}

fn no_trace(root: &Ext4, patterns: &[&str]) -> Result<String> {
    let mut found = Vec::new();
    for pattern in patterns {
        let (folder, wanted) = pattern.rsplit_once('/').expect("the paths are absolute");
        let entries = match root.read_dir(folder) {
            Err(Ext4Error::NotFound) => continue,
            entries => entries?,
        };
        for entry in entries {
            let entry = entry?;
            let name = entry.file_name().display().to_string();
            let matches =
                wanted.strip_suffix('*').map_or(name == wanted, |start| name.starts_with(start));
            let metadata = entry.metadata()?;
            if matches && !name.starts_with('.') && !metadata.is_symlink() && metadata.len() > 0 {
                found.push(format!("{folder}/{name}"));
            }
        }
    }
    ensure!(found.is_empty(), "every node would share {}", found.join(", "));
    Ok(String::new())
}

fn no_password(root: &Ext4) -> Result<String> {
    let shadow = root.read_to_string("/etc/shadow").context("cannot read /etc/shadow")?;
    let accounts = shadow.lines().filter_map(|line| line.split_once(':'));
    let open: Vec<_> =
        accounts.filter(|(_, rest)| !rest.starts_with(['*', '!'])).map(|(name, _)| name).collect();
    ensure!(open.is_empty(), "the password of {} is set or empty", open.join(", "));
    Ok(String::new())
}
