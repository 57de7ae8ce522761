//! The packages on a disk, from dpkg's status file, and the CVEs that their changelogs name.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use ext4plus::Ext4;
use kbake_common::architecture::Architecture;

use crate::changelogs::{self, Fixes};
use crate::software::dpkg::{self, Installed};

/// Each package by its name. One of a foreign architecture is named `NAME:ARCHITECTURE`.
pub(super) struct Packages(BTreeMap<String, Installed>);

impl Packages {
    pub(super) fn read(root: &Ext4, native: Architecture) -> Result<Self> {
        let read = || dpkg::parse(&root.read(dpkg::STATUS)?);
        let installed = read().with_context(|| format!("cannot read {}", dpkg::STATUS))?;
        let named = installed.into_iter().map(|package| {
            let Installed { name, architecture, .. } = &package;
            let is_native = ["all", native.as_str()].contains(&architecture.as_str());
            (if is_native { name.clone() } else { format!("{name}:{architecture}") }, package)
        });
        Ok(Self(named.collect()))
    }

    pub(super) fn versions(&self) -> BTreeMap<String, String> {
        self.0.iter().map(|(name, package)| (name.clone(), package.version.clone())).collect()
    }

    /// What these packages fix in the `old` ones. `root` is the file system that they are on.
    pub(super) fn fixes_since(&self, old: &Self, root: &Ext4) -> Vec<Fixes> {
        let upgrades = changelogs::upgrades(&old.versions(), &self.versions());
        changelogs::by_source(upgrades.iter().map(|(name, old_version)| {
            let package = &self.0[name];
            let mut paths = changelogs::paths(&package.name).into_iter();
            let changelog = paths.find_map(|path| root.read(format!("/{path}").as_str()).ok());
            Fixes::read(package, old_version, changelog.as_deref())
        }))
    }
}
