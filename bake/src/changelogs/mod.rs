//! Finds the CVEs that an upgrade of packages fixes, in the changelogs of the new packages.

mod downloads;
mod entries;

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

pub(crate) use self::downloads::{read_from_packages, upgrades_between};
use crate::debian::Version;
use crate::software::dpkg::Installed;

/// The CVEs that the upgrade of one source package fixes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fixes {
    /// The source package's name. For a package that could not be read, it is that package's own.
    pub package: String,
    /// The CVEs that the changelog names in the entries since the old version.
    pub cves: BTreeSet<String>,
    /// False if the changelog is missing or does not reach back to the old version.
    pub complete: bool,
}

impl Fixes {
    /// What the upgrade of `package` from `old_version` fixes, going by its compressed `changelog`.
    pub(crate) fn read(package: &Installed, old_version: &str, changelog: Option<&[u8]>) -> Self {
        let read = changelog.and_then(|it| entries::cves_since(old_version, package, it));
        let (cves, complete) = read.unwrap_or_default();
        Self { package: package.source.name.clone(), cves, complete }
    }

    pub(crate) fn unknown(package: &str) -> Self {
        Self { package: package.to_owned(), cves: BTreeSet::new(), complete: false }
    }

    /// The CVEs as one cell of a table.
    pub fn summary(&self) -> String {
        let cves = self.cves.iter().join(", ");
        if self.complete {
            cves
        } else if cves.is_empty() {
            "unknown: no changelog covers the upgrade".to_owned()
        } else {
            format!("{cves}, and perhaps more: the changelog is cut short")
        }
    }
}

/// Where `package` may have its Debian changelog, the likelier path first.
pub(crate) fn paths(package: &str) -> [String; 2] {
    ["changelog.Debian.gz", "changelog.gz"].map(|file| format!("usr/share/doc/{package}/{file}"))
}

/// The name and the old version of each package of `new` that is an upgrade of one in `old`. Both
/// give the version of each package by its name.
pub(crate) fn upgrades(
    old: &BTreeMap<String, String>,
    new: &BTreeMap<String, String>,
) -> BTreeMap<String, String> {
    // A kernel has its version in its name, so its upgrade removes one package and adds another.
    let without_numbers = |name: &str| name.replace(|c: char| c.is_ascii_digit() || c == '.', "");
    let removed = old.iter().filter(|(name, _)| !new.contains_key(*name));
    let removed = BTreeMap::from_iter(removed.map(|(name, it)| (without_numbers(name), it)));
    let upgrade = |(name, version): (&String, &String)| {
        let before = old.get(name).or_else(|| removed.get(&without_numbers(name)).copied())?;
        let is_newer = Version::from(version.as_str()) > Version::from(before.as_str());
        is_newer.then(|| (name.clone(), before.clone()))
    };
    new.iter().filter_map(upgrade).collect()
}

/// Joins the findings of each source's packages, and drops the sources that are known to fix nothing.
///
/// Often only one package of a source has the changelog, and the others link to it.
pub(crate) fn by_source(findings: impl IntoIterator<Item = Fixes>) -> Vec<Fixes> {
    let mut sources = BTreeMap::<String, Fixes>::new();
    for Fixes { package, cves, complete } in findings {
        let source = sources.entry(package).or_insert_with_key(|name| Fixes::unknown(name));
        source.cves.extend(cves);
        source.complete |= complete;
    }
    sources.into_values().filter(|source| !source.complete || !source.cves.is_empty()).collect()
}
