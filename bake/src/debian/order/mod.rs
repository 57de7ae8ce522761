//! Chooses the packages for a request, and splits them into runs of dpkg.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use anyhow::Result;
use itertools::Itertools;
use kbake_common::reject;
use serde::{Deserialize, Serialize};

use super::index::Id;
use super::relation::Relation;
use super::{Index, Pinned, Wanted, solve};

/// In Debian 8 and Ubuntu 15.10 this package is essential, and brings systemd with it.
///
/// Maintainer scripts use essential packages without depending on them. systemd's adds users through
/// PAM, which works only once libpam-runtime is configured. No script needs an init system, so it
/// is installed after the other essential packages, as debootstrap does.
const INIT: &str = "init";

/// The packages to install, split into runs of dpkg.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Selection {
    /// One run of dpkg each. The first holds the essential packages, except [`INIT`], and their
    /// dependencies.
    pub(crate) batches: Vec<Vec<Pinned>>,
    /// How many batches at the end hold the user's own packages. The base system is complete
    /// without them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    added_batches: Option<usize>,
    /// The names of the packages that are installed only as dependencies.
    pub(crate) automatic: BTreeSet<String>,
    /// The names of the packages that are installed only to build kernel modules, and are purged
    /// afterwards.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) build_only: BTreeSet<String>,
}

impl Selection {
    pub(crate) fn choose(index: &Index, essential: &[Wanted], wanted: &[Wanted]) -> Result<Self> {
        let solution = Solution::find(index, essential, wanted)?;
        let (batches, automatic) = (solution.all_batches()?, solution.automatic());
        Ok(Self { batches, added_batches: None, automatic, build_only: BTreeSet::new() })
    }

    /// Like [`Selection::choose`], but installs the packages of `base` first, in the batches that
    /// they would get alone. The cached tree of the base can then be reused. If `wanted` replaces
    /// any package of the base, there is only one layer.
    pub(crate) fn choose_on_base(
        index: &Index,
        essential: &[Wanted],
        base: &[Wanted],
        wanted: &[Wanted],
    ) -> Result<Self> {
        let whole = Solution::find(index, essential, wanted)?;
        let base = Solution::find(index, essential, base).ok();
        let (base, added) = match base.filter(|base| base.members.is_subset(&whole.members)) {
            Some(base) => (base.all_batches()?, whole.batches_after(base.members)?),
            None => (whole.all_batches()?, Vec::new()),
        };
        let added_batches = Some(added.len()).filter(|&count| count > 0);
        let (batches, automatic) = ([base, added].concat(), whole.automatic());
        Ok(Self { batches, added_batches, automatic, build_only: BTreeSet::new() })
    }

    pub(crate) fn packages(&self) -> impl Iterator<Item = &Pinned> {
        self.batches.iter().flatten()
    }

    /// The packages that stay in the image. Those that only build a driver are removed again.
    pub(crate) fn kept(&self) -> impl Iterator<Item = &Pinned> {
        self.packages().filter(|package| !self.build_only.contains(&package.name))
    }

    /// The version of each package, by its name.
    pub(crate) fn versions(&self) -> BTreeMap<String, String> {
        self.packages().map(|it| (it.name.clone(), it.version.to_string())).collect()
    }

    pub(crate) fn find(&self, name: &str) -> Option<&Pinned> {
        self.packages().find(|package| package.name == name)
    }

    /// The batches of the base system, and those that are added to it.
    pub(crate) fn layers(&self) -> (&[Vec<Pinned>], &[Vec<Pinned>]) {
        self.batches.split_at(self.batches.len().saturating_sub(self.added_batches.unwrap_or(0)))
    }
}

struct Solution<'a> {
    index: &'a Index,
    members: BTreeSet<Id>,
    /// The members that are essential. `wanted` has those that the recipe or the user names.
    essential: Vec<Id>,
    wanted: Vec<Id>,
}

impl<'a> Solution<'a> {
    fn find(index: &'a Index, essential: &[Wanted], wanted: &[Wanted]) -> Result<Self> {
        let require =
            |list: &[Wanted]| Result::<Vec<_>>::from_iter(list.iter().map(|it| index.require(it)));
        let (essential, wanted) = (require(essential)?, require(wanted)?);
        let members = solve::solve(index, &[&essential[..], &wanted].concat())?;
        let solved = Self { index, members, essential: Vec::new(), wanted: Vec::new() };
        let [essential, wanted] = [essential, wanted]
            .map(|roots| Vec::from_iter(roots.iter().flat_map(|root| solved.meeting(root).next())));

        // Drop the alternatives that the solver chose early and that a later choice made
        // unnecessary.
        let members = solved.closure(&[&essential[..], &wanted].concat(), &BTreeSet::new())?;
        Ok(Self { index, members, essential, wanted })
    }

    fn automatic(&self) -> BTreeSet<String> {
        let is_asked_for = |id: &Id| self.essential.contains(id) || self.wanted.contains(id);
        let automatic = self.members.iter().filter(|id| !is_asked_for(id));
        automatic.map(|&id| self.index[id].pinned.name.clone()).collect()
    }

    fn meeting(&self, relation: &Relation) -> impl Iterator<Item = Id> {
        self.index.matching(relation).into_iter().filter(|id| self.members.contains(id))
    }

    fn choices(&self, alternatives: &[Relation]) -> Vec<Id> {
        alternatives.iter().flat_map(|relation| self.meeting(relation)).collect()
    }

    /// Returns `roots` with their dependencies, leaving out whatever `installed` already satisfies.
    fn closure(&self, roots: &[Id], installed: &BTreeSet<Id>) -> Result<BTreeSet<Id>> {
        let mut closure = BTreeSet::new();
        let mut open: VecDeque<_> = roots.iter().map(|&id| vec![id]).collect();
        while let Some(choices) = open.pop_front() {
            if choices.iter().any(|id| closure.contains(id) || installed.contains(id)) {
                continue;
            }
            closure.insert(choices[0]);
            for need in self.index.needs(choices[0])? {
                // Handle a dependency with several alternatives last, as another package may bring
                // one in anyway.
                match self.choices(&need) {
                    choices if choices.len() == 1 => open.push_front(choices),
                    choices => open.push_back(choices),
                }
            }
        }
        Ok(closure)
    }

    /// The packages that must be configured before `id` is unpacked, and are not yet.
    fn blockers(&self, id: Id, installed: &BTreeSet<Id>) -> Result<Vec<Id>> {
        let needs = self.index.relations(id, |package| &package.pre_depends)?;
        let choices = needs.iter().map(|need| self.choices(need));
        let unmet = choices.filter(|choices| !choices.iter().any(|id| installed.contains(id)));
        Ok(unmet.map(|choices| choices[0]).collect())
    }

    fn all_batches(&self) -> Result<Vec<Vec<Pinned>>> {
        let mut first = self.essential.clone();
        first.retain(|&id| self.index[id].pinned.name != INIT);
        let essential = self.closure(&first, &BTreeSet::new())?;
        let mut batches = vec![self.needs_first(&essential)?];
        batches.extend(self.batches_after(essential)?);
        batches.retain(|batch| !batch.is_empty());
        Ok(batches)
    }

    /// Splits the members that are not `installed` into as few runs of dpkg as `Pre-Depends` allow,
    /// with as many packages as possible in the last run.
    fn batches_after(&self, mut installed: BTreeSet<Id>) -> Result<Vec<Vec<Pinned>>> {
        let mut batches = Vec::new();
        loop {
            let rest = &self.members - &installed;
            let (mut blocked, mut blockers) = (BTreeSet::new(), BTreeSet::new());
            for &id in &rest {
                for blocker in self.blockers(id, &installed)? {
                    blocked.insert(id);
                    blockers.insert(blocker);
                }
            }
            if blocked.is_empty() {
                batches.push(self.needs_first(&rest)?);
                batches.retain(|batch| !batch.is_empty());
                return Ok(batches);
            }
            let mut batch = BTreeSet::new();
            for blocker in blockers {
                let closure = self.closure(&[blocker], &installed)?;
                if closure.is_disjoint(&blocked) {
                    batch.extend(closure);
                }
            }
            if batch.is_empty() {
                let names = blocked.iter().map(|&id| &self.index[id].pinned.name).join(", ");
                reject!(
                    "the Pre-Depends of these packages form a circle: {names}";
                    "dpkg cannot install them afresh; leave one of them out"
                );
            }
            installed.extend(&batch);
            batches.push(self.needs_first(&batch)?);
        }
    }

    /// Sorts `batch` so that each package follows its dependencies, except in a cycle, and
    /// otherwise by name.
    fn needs_first(&self, batch: &BTreeSet<Id>) -> Result<Vec<Pinned>> {
        let mut by_name: Vec<_> = batch.iter().copied().collect();
        by_name.sort_by_key(|&id| &self.index[id].pinned.name);
        let (mut left, mut ordered) = (batch.clone(), Vec::new());
        for id in by_name {
            self.visit(id, &mut left, &mut ordered)?;
        }
        Ok(ordered)
    }

    fn visit(&self, id: Id, left: &mut BTreeSet<Id>, ordered: &mut Vec<Pinned>) -> Result<()> {
        if left.remove(&id) {
            for need in self.index.needs(id)? {
                self.visit(self.choices(&need)[0], left, ordered)?;
            }
            ordered.push(self.index[id].pinned.clone());
        }
        Ok(())
    }
}

#[cfg(test)]
mod real_graphs;
#[cfg(test)]
mod tests;
