//! Finds the CVEs that are fixed between two locks, outside of a bake.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use kbake_common::architecture::Architecture;
use kbake_common::transfers::Transfers;

use crate::changelogs::{Fixes, read_from_packages, upgrades_between};
use crate::context::Context;
use crate::debian::Selection;
use crate::debian::mirrors::Mirrors;
use crate::hyperkube::{self, HyperkubeLock};
use crate::lock::Lock;
use crate::recipe::{Recipe, Variant};
use crate::stages::fetch::{PackageFetcher, Sources};

/// Where to get the packages whose changelogs say what an upgrade fixes.
pub struct Changelogs<'a> {
    /// The limits on downloads, and where warnings go.
    pub transfers: &'a Transfers,
    /// Mirrors of the package archives, each as `[NAME=]URL`.
    pub mirrors: &'a [String],
    /// Whether to download nothing, and read only the packages in the cache.
    pub offline: bool,
}

impl Changelogs<'_> {
    /// What `new` fixes in `old`. `recipe` is the name or file of its recipe, if the caller knows
    /// that: a lock has only the names of its archives, and not their URLs.
    pub async fn of_locks(&self, old: &Lock, new: &Lock, recipe: Option<&str>) -> Vec<Fixes> {
        let name = recipe.unwrap_or(&new.asked.distro);
        let recipe = Recipe::load(name, Variant::of(new.asked.architecture)).ok();
        let (old, new) = (&old.resolved, &new.resolved);
        self.between(&old.packages, &new.packages, new.released, recipe).await
    }

    /// What the hyperkube image of `new` fixes in that of `old`.
    pub async fn of_hyperkubes(&self, old: &HyperkubeLock, new: &HyperkubeLock) -> Vec<Fixes> {
        self.between(&old.packages, &new.packages, new.released, None).await
    }

    async fn between(
        &self,
        old: &Selection,
        new: &Selection,
        released: Option<Timestamp>,
        recipe: Option<Recipe>,
    ) -> Vec<Fixes> {
        let upgrades = upgrades_between(old, new);
        if upgrades.is_empty() {
            return Vec::new();
        }
        match self.open(recipe, released) {
            Ok((context, sources)) => {
                read_from_packages(&PackageFetcher::new(&context, &sources), upgrades).await
            }
            Err(error) => {
                self.transfers.progress().warn(&format!("cannot read the changelogs: {error:#}"));
                upgrades.iter().map(|(package, _)| Fixes::unknown(&package.name)).collect()
            }
        }
    }

    /// Without a `recipe`, only the archives that kbake knows by name are found.
    fn open(
        &self,
        recipe: Option<Recipe>,
        snapshot: Option<Timestamp>,
    ) -> Result<(Context, Sources)> {
        let context = Context::open(self.transfers)?.offline(self.offline);
        let repositories = match recipe {
            Some(recipe) => recipe.repositories,
            None => hyperkube::package_set(Architecture::Amd64)?.recipe.repositories,
        };
        let archives = match Mirrors::new(&context.environment, self.mirrors, &repositories) {
            Ok(mirrors) => {
                mirrors.known_urls().into_iter().chain(mirrors.urls(&repositories)).collect()
            }
            Err(error) => {
                context
                    .progress
                    .warn(&format!("only cached packages' changelogs are read: {error:#}"));
                BTreeMap::new()
            }
        };
        Ok((context, Sources { archives, snapshot }))
    }
}
