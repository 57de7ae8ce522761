//! Solves package dependencies and conflicts with resolvo's SAT solver.

use std::collections::BTreeSet;
use std::fmt::Display;

use anyhow::Result;
use kbake_common::reject;
use resolvo::utils::{Pool, VersionSet};
use resolvo::{
    Candidates, Condition, ConditionId, ConditionalRequirement, Dependencies, DependencyProvider,
    Interner, KnownDependencies, NameId, Problem, SolvableId, Solver, SolverCache, StringId,
    UnsolvableOrCancelled, VersionSetId, VersionSetUnionId,
};

use super::Index;
use super::index::Id;
use super::relation::Relation;
use crate::setting_names::DEB;

/// A set of packages that meets `roots` and all of its own relations.
pub(super) fn solve(index: &Index, roots: &[Relation]) -> Result<BTreeSet<Id>> {
    let provider = Provider { index, pool: Pool::new() };
    let requirements = roots.iter().map(|root| provider.one_of(std::slice::from_ref(root)));
    let problem = Problem::new().requirements(requirements.collect());
    let mut solver = Solver::new(provider);
    match solver.solve(problem) {
        Ok(chosen) => Ok(chosen.into_iter().map(|one| solver.provider().id(one)).collect()),
        Err(UnsolvableOrCancelled::Unsolvable(conflict)) => {
            // resolvo prints a trailing space after a relation with no version, which is removed
            // below.
            let chain = conflict.display_user_friendly(&solver).to_string();
            let chain = chain.replace(" ,", ",").replace("  c", " c").replace("  |", " |");
            reject!(
                "the packages' dependencies cannot be met:\n{chain}";
                "drop or unpin one of these, or supply what is missing with {DEB} or a repository"
            )
        }
        Err(UnsolvableOrCancelled::Cancelled(_)) => unreachable!("nothing cancels the solver"),
    }
}

/// Some versions of one real package, and how to name them in a message.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Versions {
    members: Vec<Id>,
    text: String,
}

impl VersionSet for Versions {
    type V = Id;
}

struct Provider<'a> {
    index: &'a Index,
    pool: Pool<Versions>,
}

impl Provider<'_> {
    fn id(&self, solvable: SolvableId) -> Id {
        self.pool.resolve_solvable(solvable).record
    }

    fn name(&self, id: Id) -> &str {
        &self.index[id].pinned.name
    }

    fn intern(&self, name: &str, members: Vec<Id>, text: String) -> VersionSetId {
        let name = self.pool.intern_package_name(name.to_owned());
        self.pool.intern_version_set(name, Versions { members, text })
    }

    /// resolvo knows no virtual packages, so a relation becomes a choice among real ones.
    fn one_of(&self, alternatives: &[Relation]) -> ConditionalRequirement {
        let mut sets = Vec::new();
        for relation in alternatives {
            let matching = self.index.matching(relation);
            if matching.is_empty() {
                sets.push(self.intern(&relation.name, Vec::new(), relation.bound_text()));
            }
            for group in matching.chunk_by(|&a, &b| self.name(a) == self.name(b)) {
                let name = self.name(group[0]);
                let text = if name == relation.name {
                    relation.bound_text()
                } else {
                    format!("(as {relation})")
                };
                sets.push(self.intern(name, group.to_vec(), text));
            }
        }
        match sets[..] {
            [only] => only.into(),
            _ => self.pool.intern_version_set_union(sets[0], sets[1..].iter().copied()).into(),
        }
    }

    /// Expresses a conflict as a constraint: only the versions that it does not name are allowed.
    fn none_of(&self, owner: Id, relation: &Relation) -> Vec<VersionSetId> {
        let matching = self.index.matching(relation);
        let names: BTreeSet<_> = matching.iter().map(|&id| self.name(id)).collect();
        // Debian Policy 7.4: a package does not conflict with itself, or with what it provides.
        let others = names.into_iter().filter(|&name| name != self.name(owner));
        let limit = |name| {
            let spared = self.index.versions(name).iter().filter(|id| !matching.contains(id));
            self.intern(name, spared.copied().collect(), format!("(Conflicts: {relation})"))
        };
        others.map(limit).collect()
    }

    fn dependencies(&self, id: Id) -> Result<KnownDependencies> {
        let conflicts = self.index.relations(id, |package| &package.conflicts)?;
        Ok(KnownDependencies {
            requirements: self.index.needs(id)?.iter().map(|need| self.one_of(need)).collect(),
            constrains: conflicts.iter().flatten().flat_map(|it| self.none_of(id, it)).collect(),
        })
    }
}

impl DependencyProvider for Provider<'_> {
    async fn filter_candidates(
        &self,
        candidates: &[SolvableId],
        set: VersionSetId,
        inverse: bool,
    ) -> Vec<SolvableId> {
        let members = &self.pool.resolve_version_set(set).members;
        let kept = |&one: &SolvableId| members.contains(&self.id(one)) != inverse;
        candidates.iter().copied().filter(kept).collect()
    }

    async fn get_candidates(&self, name: NameId) -> Option<Candidates> {
        let ids = self.index.versions(self.pool.resolve_package_name(name));
        let candidates = ids.iter().map(|&id| self.pool.intern_solvable(name, id)).collect();
        Some(Candidates { candidates, ..Candidates::default() })
    }

    /// Does nothing, as the index already lists the preferred version first.
    async fn sort_candidates(&self, _: &SolverCache<Self>, _: &mut [SolvableId]) {}

    async fn get_dependencies(&self, solvable: SolvableId) -> Dependencies {
        match self.dependencies(self.id(solvable)) {
            Ok(known) => Dependencies::Known(known),
            Err(error) => Dependencies::Unknown(self.pool.intern_string(format!("{error:#}"))),
        }
    }
}

impl Interner for Provider<'_> {
    type NameId = NameId;
    type SolvableId = SolvableId;

    fn display_solvable(&self, solvable: SolvableId) -> impl Display + '_ {
        &self.index[self.id(solvable)].pinned.version
    }

    fn display_name(&self, name: NameId) -> impl Display + '_ {
        self.pool.resolve_package_name(name)
    }

    fn display_version_set(&self, set: VersionSetId) -> impl Display + '_ {
        &self.pool.resolve_version_set(set).text
    }

    fn display_string(&self, string: StringId) -> impl Display + '_ {
        self.pool.resolve_string(string)
    }

    fn version_set_name(&self, set: VersionSetId) -> NameId {
        self.pool.resolve_version_set_package_name(set)
    }

    fn solvable_name(&self, solvable: SolvableId) -> NameId {
        self.pool.resolve_solvable(solvable).name
    }

    fn version_sets_in_union(
        &self,
        union: VersionSetUnionId,
    ) -> impl Iterator<Item = VersionSetId> {
        self.pool.resolve_version_set_union(union)
    }

    fn resolve_condition(&self, condition: ConditionId) -> Condition {
        self.pool.resolve_condition(condition).clone()
    }
}
