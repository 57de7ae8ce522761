//! Checks an image's root file system, without mounting it, for passwords and machine identity.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use ext4plus::Ext4;
use ext4plus::error::Ext4Error;
use kbake_common::image::Image;

use super::check::Check;
use crate::formats::raw::open_root;
use crate::identity;

/// Checks that the root file system of `raw_disk` holds no password, and nothing that no two nodes may share.
pub fn check_without_booting(image: &Image, raw_disk: &Path) -> Vec<Check> {
    let root = match open_root(raw_disk, image.disk.root.start) {
        Ok(root) => root,
        Err(error) => return vec![Check::new("disk", "its root can be read", Err(error))],
    };
    let identity = identity::CHECKS
        .map(|(name, patterns)| Check::new("disk", name, no_file_matches(&root, patterns)));
    identity
        .into_iter()
        .chain([Check::new("disk", "no account has a password", no_password(&root))])
        .collect()
}

fn no_file_matches(root: &Ext4, patterns: &[&str]) -> Result<String> {
    let mut found = Vec::new();
    for pattern in patterns {
        let (folder, _) = pattern.rsplit_once('/').expect("the paths are absolute");
        let entries = match root.read_dir(folder) {
            Err(Ext4Error::NotFound) => continue,
            entries => entries?,
        };
        for entry in entries {
            let entry = entry?;
            let path = format!("{folder}/{}", entry.file_name().display());
            let metadata = entry.metadata()?;
            if identity::matches(pattern, &path) && !metadata.is_symlink() && metadata.len() > 0 {
                found.push(path);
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
