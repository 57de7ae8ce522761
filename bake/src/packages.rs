//! Questions about the packages that a lock pins: which match a query, and which have updates.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::str::FromStr;

use anyhow::{Context as _, Result, ensure};
use kbake_common::architecture::Architecture;
use kbake_common::reject;
use kbake_common::setting::Setting;
use kbake_common::transfers::Transfers;
use serde::Serialize;

use crate::context::Context;
use crate::debian::mirrors::Mirrors;
use crate::debian::{Pinned, Selection, Version, Wanted};
use crate::hyperkube::{self, HyperkubeLock};
use crate::lock::Lock;
use crate::recipe::{PackageSet, Recipe, Variant};
use crate::stages::resolve::Archives;

const DISTRO: Setting = Setting::new("distro");

/// Each operator with the comparisons that satisfy it. One that starts another comes after it.
const OPERATORS: [(&str, &[Ordering]); 8] = [
    ("<=", &[Ordering::Less, Ordering::Equal]),
    (">=", &[Ordering::Greater, Ordering::Equal]),
    ("<<", &[Ordering::Less]),
    (">>", &[Ordering::Greater]),
    ("==", &[Ordering::Equal]),
    ("<", &[Ordering::Less]),
    (">", &[Ordering::Greater]),
    ("=", &[Ordering::Equal]),
];

/// A package's name, with or without a bound on its version, as in `openssl<3.5.2`.
#[derive(Debug, Clone)]
pub struct PackageQuery {
    name: String,
    bound: Option<(&'static [Ordering], String)>,
}

impl FromStr for PackageQuery {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        const EXPECTED: &str = "expected a package such as openssl, or 'openssl<3.5.2' in quotes";
        let (name, rest) = text.split_at(text.find(['<', '=', '>']).unwrap_or(text.len()));
        let name = name.trim().to_lowercase().parse::<Wanted>().ok().context(EXPECTED)?.name;
        let bound = OPERATORS.into_iter().find_map(|(spelling, accepted)| {
            Some((accepted, rest.strip_prefix(spelling)?.trim().to_owned()))
        });
        if let Some((_, version)) = &bound {
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || ".+-:~".contains(c);
            let starts_with_digit = version.starts_with(|c: char| c.is_ascii_digit());
            ensure!(starts_with_digit && version.chars().all(is_allowed), EXPECTED);
        }
        Ok(Self { name, bound })
    }
}

impl PackageQuery {
    /// The version of the package in a node image, if it matches.
    pub fn find_in_image(&self, lock: &Lock) -> Option<String> {
        self.find(&lock.resolved.packages)
    }

    /// The version of the package in a hyperkube image, if it matches.
    pub fn find_in_hyperkube(&self, lock: &HyperkubeLock) -> Option<String> {
        self.find(&lock.packages)
    }

    /// The package's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    fn find(&self, packages: &Selection) -> Option<String> {
        let package = packages.kept().find(|package| package.name == self.name)?;
        Some(package.version.to_string()).filter(|version| self.admits(version))
    }

    /// Advisories give upstream's versions. So an epoch or a revision counts only if the bound has
    /// one: by dpkg's rule, `1:9.2` would not be below `10.0`, and `3.5.2-1` would be above `3.5.2`.
    fn admits(&self, mut version: &str) -> bool {
        let Some((accepted, bound)) = &self.bound else { return true };
        if !bound.contains(':') {
            version = version.split_once(':').map_or(version, |(_, rest)| rest);
        }
        if !bound.contains('-') {
            version = version.rsplit_once('-').map_or(version, |(upstream, _)| upstream);
        }
        accepted.contains(&Version::from(version).cmp(&Version::from(&**bound)))
    }
}

/// A pinned package of which its archive has a newer version.
#[derive(Debug, Clone, Serialize)]
pub struct PackageUpdate {
    /// The package's name.
    pub name: String,
    /// The version in the lock.
    pub pinned: String,
    /// The version that the archive offers now.
    pub available: String,
}

/// Where to look for newer packages.
pub struct UpdateSearch<'a> {
    /// The user's recipe files. A lock holds only the name of its recipe.
    pub recipes: &'a [String],
    /// Mirrors, as in a [`crate::Request`].
    pub mirrors: &'a [String],
    /// The run's limits on downloads.
    pub transfers: &'a Transfers,
}

impl UpdateSearch<'_> {
    /// The updates for a node image. A package that was asked for with its version has none.
    pub async fn for_image(&self, lock: &Lock) -> Result<Vec<PackageUpdate>> {
        let (asked, packages) = (&lock.asked, &lock.resolved.packages);
        let variant = Variant { features: asked.features, ..Variant::of(asked.architecture) };
        let mut recipe = Recipe::load(self.recipe_called(&asked.distro)?, variant)?;
        let used = BTreeSet::from_iter(packages.kept().filter_map(|it| it.archive.as_ref()));
        // The runtime's repository may be gone, and the user may have given its package as a file.
        let for_runtime = recipe.runtime.repository.as_ref();
        recipe
            .repositories
            .retain(|it| Some(&it.name) != for_runtime || used.contains(&it.archive));
        for archive in used {
            if recipe.repositories.iter().all(|repository| repository.archive != *archive) {
                reject!("the image has packages from the archive {archive}, which the recipe {} lacks", recipe.name;
                    "name the recipe that it was baked from with {DISTRO}");
            }
        }
        let extra = asked.extra_packages.iter().filter_map(|text| text.parse::<Wanted>().ok());
        let mut wanted = [&recipe.packages[..], &recipe.runtime.helpers].concat();
        wanted.extend(extra.chain([recipe.runtime.package.clone()]));
        self.search(&recipe, packages, &wanted).await
    }

    /// The updates for a hyperkube image.
    pub async fn for_hyperkube(&self, lock: &HyperkubeLock) -> Result<Vec<PackageUpdate>> {
        let architecture: Option<Architecture> =
            lock.packages.packages().find_map(|package| package.architecture.parse().ok());
        let architecture = architecture.context("the lock names no architecture")?;
        let PackageSet { recipe, packages } = hyperkube::package_set(architecture)?;
        self.search(&recipe, &lock.packages, &packages).await
    }

    /// The user's file for the recipe `name`, or else `name` if that is built in.
    fn recipe_called<'a>(&'a self, name: &'a str) -> Result<&'a str> {
        for file in self.recipes {
            if Recipe::load(file, Variant::default())?.name == name {
                return Ok(file);
            }
        }
        if !Recipe::is_built_in(name) {
            reject!("the image is from your own recipe {name}, which says where its archives are";
                "name that recipe's file with {DISTRO}");
        }
        Ok(name)
    }

    async fn search(
        &self,
        recipe: &Recipe,
        packages: &Selection,
        wanted: &[Wanted],
    ) -> Result<Vec<PackageUpdate>> {
        let context = Context::open(self.transfers)?;
        let _task = context.progress.task("Reading the package indexes", None);
        let mirrors = Mirrors::new(&context.environment, self.mirrors, &recipe.repositories)?;
        let archives = Archives::open(&context, recipe, &mirrors, &[]).await?;
        let may_change = |package: &&Pinned| {
            let is_held = wanted.iter().any(|it| it.name == package.name && it.version.is_some());
            package.archive.is_some() && !is_held
        };
        let mut updates = Vec::new();
        for package in packages.kept().filter(may_change) {
            let best = archives.best(&Wanted { name: package.name.clone(), version: None }).await?;
            // For a name that has left the archive, the best may be another package that provides it.
            let newer = best.filter(|it| it.name == package.name && it.version > package.version);
            updates.extend(newer.map(|newer| PackageUpdate {
                name: newer.name,
                pinned: package.version.to_string(),
                available: newer.version.to_string(),
            }));
        }
        updates.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(updates)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_is_read_as_an_advisory_means_it() {
        for (query, version, is_match) in [
            ("openssl<3.5.2", "3.5.1-1+deb13u1", true),
            ("openssl<3.5.2", "3.5.2-1", false),
            ("OpenSSL <= 3.5.2", "3.5.2-1", true),
            ("openssl>3.5.2", "3.5.2-1", false),
            ("openssl<3.5.1-1+deb13u1", "3.5.1-1", true),
            ("openssh-server<10.0", "1:9.2p1-2", true),
            ("openssh-server<1:9.0", "1:9.2p1-2", false),
            ("runc=1.1", "1.1-2", true),
            ("runc", "1.1-2", true),
        ] {
            let parsed: PackageQuery = query.parse().unwrap();
            assert_eq!(parsed.admits(version), is_match, "{query} {version}");
        }
        for text in ["", "<3", "a<", "a=>3", "a!=3", "a<v3", "a b", "a>1,<2"] {
            assert!(text.parse::<PackageQuery>().is_err(), "{text}");
        }
    }
}
