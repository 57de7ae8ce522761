//! The package lists of kbake's own helpers.

use anyhow::Result;
use kbake_common::architecture::Architecture;
use serde::Deserialize;

use super::{Recipe, Variant};
use crate::debian::Wanted;

/// A built-in list of packages that is no node, and the distro that they come from.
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
