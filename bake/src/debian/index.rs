//! Every package on offer, by its name and by the names that it provides.

use std::cmp::Reverse;
use std::collections::HashMap;

use anyhow::{Context, Result};
use itertools::Itertools;
use kbake_common::architecture::Architecture;
use kbake_common::error::nearest;
use kbake_common::reject;

use super::relation::{self, Alternatives, Relation};
use super::{Package, Pinned, Wanted};
use crate::setting_names::DEB;

/// A package's place in an [`Index`].
pub(super) type Id = usize;

pub(crate) struct Index {
    architecture: Architecture,
    packages: Vec<Package>,
    /// By name in lower case, as apt and dpkg compare names. The most preferred version is first.
    versions: HashMap<String, Vec<Id>>,
    providers: HashMap<String, Vec<(Id, Relation)>>,
}

impl Index {
    /// Of two packages with one name and version, the earlier is used.
    pub(crate) fn new(packages: Vec<Package>, architecture: Architecture) -> Self {
        let mut versions = HashMap::<_, Vec<_>>::with_capacity(packages.len());
        let mut providers = HashMap::<_, Vec<_>>::new();
        for (id, package) in packages.iter().enumerate() {
            versions.entry(package.pinned.name.to_lowercase()).or_default().push(id);
            // A broken `Provides` field is ignored here, as it must not stop bakes that never use
            // the package.
            let provided = relation::parse(&package.provides, architecture).unwrap_or_default();
            for relation in provided.into_iter().flatten() {
                providers.entry(relation.name.to_lowercase()).or_default().push((id, relation));
            }
        }
        let preference = |id: Id| {
            let Package { pinned, last_resort, .. } = &packages[id];
            (pinned.archive.is_some(), *last_resort, Reverse(&pinned.version))
        };
        for ids in versions.values_mut() {
            ids.sort_by_key(|&id| preference(id));
            ids.dedup_by_key(|id| &packages[*id].pinned.version);
        }
        for offers in providers.values_mut() {
            offers
                .retain(|(id, _)| versions[&packages[*id].pinned.name.to_lowercase()].contains(id));
            offers.sort_by_key(|&(id, _)| {
                (packages[id].priority, &packages[id].pinned.name, preference(id))
            });
        }
        Self { architecture, packages, versions, providers }
    }

    /// The preferred version of `wanted`, with no regard to dependencies or conflicts.
    pub(crate) fn best(&self, wanted: &Wanted) -> Option<&Pinned> {
        let relation = Relation::new(&wanted.name, wanted.version.clone());
        self.matching(&relation).first().map(|&id| &self[id].pinned)
    }

    pub(super) fn versions(&self, name: &str) -> &[Id] {
        self.versions.get(&name.to_lowercase()).map_or(&[], Vec::as_slice)
    }

    /// The packages that meet `relation`, the most preferred first.
    pub(super) fn matching(&self, relation: &Relation) -> Vec<Id> {
        let real = self.versions(&relation.name).iter().copied();
        let real = real.filter(|&id| relation.admits(Some(&self[id].pinned.version)));
        let offers = self.providers.get(&relation.name.to_lowercase()).into_iter().flatten();
        let offers = offers.filter(|(_, offer)| relation.admits(offer.version()));
        real.chain(offers.map(|&(id, _)| id)).collect()
    }

    /// Reads one of a package's relation fields.
    pub(super) fn relations(
        &self,
        id: Id,
        field: fn(&Package) -> &String,
    ) -> Result<Vec<Alternatives>> {
        relation::parse(field(&self[id]), self.architecture)
            .with_context(|| format!("the package {} is damaged", self[id].pinned))
    }

    /// `Pre-Depends` and `Depends` together.
    pub(super) fn needs(&self, id: Id) -> Result<Vec<Alternatives>> {
        let mut needs = self.relations(id, |package| &package.pre_depends)?;
        needs.extend(self.relations(id, |package| &package.depends)?);
        Ok(needs)
    }

    /// The packages that every Debian system has, by name.
    pub(crate) fn essential(&self) -> Vec<Wanted> {
        let marked = self.versions.iter().filter(|(_, ids)| self[ids[0]].essential);
        let names = marked.map(|(name, _)| name.clone()).sorted();
        names.map(|name| Wanted { name, version: None }).collect()
    }

    /// Turns `wanted` into a relation for the solver. Fails if no package meets it.
    pub(super) fn require(&self, wanted: &Wanted) -> Result<Relation> {
        let Wanted { name, version } = wanted;
        let relation = Relation::new(name, version.clone());
        if !self.matching(&relation).is_empty() {
            return Ok(relation);
        }
        let offered = self.versions(name).iter().map(|&id| &self[id].pinned.version).join(", ");
        match version {
            Some(version) if !offered.is_empty() => {
                reject!("no repository has version {version} of {name}"; "they have {offered}")
            }
            _ => match nearest(name, self.versions.keys().map(String::as_str)) {
                Some(near) => reject!("no repository has a package {name}"; "did you mean {near}?"),
                None => reject!(
                    "no repository has a package {name}";
                    "add its repository, or its component such as non-free, to a recipe, or give the file with {DEB}"
                ),
            },
        }
    }
}

impl std::ops::Index<Id> for Index {
    type Output = Package;

    fn index(&self, id: Id) -> &Package {
        &self.packages[id]
    }
}

/// An index from lines of `NAME VERSION; Field: value; ...`.
#[cfg(test)]
pub(super) fn fixture(lines: &[&str]) -> Index {
    let paragraph = |line: &&str| {
        let (name, rest) = line.split_once(' ').unwrap();
        let (rest, hash) = (rest.replace("; ", "\n"), "0".repeat(64));
        format!(
            "Package: {name}\nArchitecture: all\nFilename: f\nSize: 1\nSHA256: {hash}\nVersion: {rest}\n\n"
        )
    };
    let text: String = lines.iter().map(paragraph).collect();
    Index::new(Package::parse_index(&text, "test", Architecture::Amd64), Architecture::Amd64)
}
