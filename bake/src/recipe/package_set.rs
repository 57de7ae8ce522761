//! The built-in package lists for kbake's own use, such as the tools that write a disk.

use anyhow::Result;
use kbake_common::architecture::Architecture;
use serde::Deserialize;

use super::{Recipe, Variant};
use crate::debian::Wanted;

/// One such list, and the recipe of the distro that its packages come from.
pub(crate) struct PackageSet {
    pub(crate) recipe: Recipe,
    pub(crate) packages: Vec<Wanted>,
}

impl PackageSet {
    pub(crate) fn load(file: &str, architecture: Architecture) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct File {
            distro: String,
            packages: Vec<Wanted>,
        }

        let File { distro, packages } = crate::data::table(file);
        Ok(Self { recipe: Recipe::load(&distro, Variant::of(architecture))?, packages })
    }
}
