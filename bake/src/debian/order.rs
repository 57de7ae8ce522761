//! Chooses the packages for a request, and splits them into runs of dpkg.

use std::collections::{BTreeSet, VecDeque};

use anyhow::Result;
use kbake_common::reject;
use serde::{Deserialize, Serialize};

use super::index::Id;
use super::relation::Relation;
use super::{Index, Pinned, Wanted, solve};

/// The packages to install, and how.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Selection {
    /// One run of dpkg each. The first holds the essential packages and what they need.
    pub(crate) batches: Vec<Vec<Pinned>>,
    /// Those that are there only because another needs them, by name.
    pub(crate) automatic: BTreeSet<String>,
}

impl Selection {
    pub(crate) fn choose(index: &Index, essential: &[Wanted], wanted: &[Wanted]) -> Result<Self> {
        let roots = essential.iter().chain(wanted).map(|wanted| index.require(wanted));
        let roots = roots.collect::<Result<Vec<_>>>()?;
        let solution = Solution { index, members: solve::solve(index, &roots)? };
        let roots: Vec<_> = roots.iter().flat_map(|root| solution.meeting(root).next()).collect();

        // The solver may take an alternative that another choice later makes needless.
        let needed = solution.closure(&roots, &BTreeSet::new())?;
        let solution = Solution { index, members: needed };
        let automatic = solution.members.iter().filter(|id| !roots.contains(id));
        let pinned = |batch: &BTreeSet<Id>| solution.needs_first(batch);
        let batches = solution.batches(&roots[..essential.len()])?;
        Ok(Self {
            batches: batches.iter().map(pinned).collect::<Result<_>>()?,
            automatic: automatic.map(|&id| index[id].pinned.name.clone()).collect(),
        })
    }

    pub(crate) fn packages(&self) -> impl Iterator<Item = &Pinned> {
        self.batches.iter().flatten()
    }
}

struct Solution<'a> {
    index: &'a Index,
    members: BTreeSet<Id>,
}

impl Solution<'_> {
    fn meeting(&self, relation: &Relation) -> impl Iterator<Item = Id> {
        self.index.matching(relation).into_iter().filter(|id| self.members.contains(id))
    }

    fn choices(&self, alternatives: &[Relation]) -> Vec<Id> {
        alternatives.iter().flat_map(|relation| self.meeting(relation)).collect()
    }

    /// `roots` and the least that they need beyond `installed`.
    fn closure(&self, roots: &[Id], installed: &BTreeSet<Id>) -> Result<BTreeSet<Id>> {
        let mut closure = BTreeSet::new();
        let mut open: VecDeque<_> = roots.iter().map(|&id| vec![id]).collect();
        while let Some(choices) = open.pop_front() {
            if choices.iter().any(|id| closure.contains(id) || installed.contains(id)) {
                continue;
            }
            closure.insert(choices[0]);
            for need in self.index.needs(choices[0])? {
                // Real choices wait, as a package that must come anyway may settle them.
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

    /// As few runs as `Pre-Depends` allow, with as much as possible in the last.
    fn batches(&self, essential: &[Id]) -> Result<Vec<BTreeSet<Id>>> {
        let mut installed = self.closure(essential, &BTreeSet::new())?;
        let mut batches = vec![installed.clone()];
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
                batches.push(rest);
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
                let names: Vec<_> =
                    blocked.iter().map(|&id| &*self.index[id].pinned.name).collect();
                reject!(
                    "the Pre-Depends of these packages form a circle: {}", names.join(", ");
                    "dpkg cannot install them afresh; leave one of them out"
                );
            }
            installed.extend(&batch);
            batches.push(batch);
        }
    }

    /// `batch` with each package after those that it needs, circles aside, and otherwise by name.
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
mod tests {
    use kbake_common::error::Report;

    use super::super::index::fixture;
    use super::*;

    /// The batches for `wanted`, as `a 1, b 2 / c 1`, or the error and its hints.
    fn choose(lines: &[&str], wanted: &[&str]) -> String {
        let index = fixture(lines);
        let wanted: Vec<_> = wanted.iter().map(|text| text.parse().unwrap()).collect();
        let list = |batch: &Vec<Pinned>| batch.iter().map(Pinned::to_string).collect::<Vec<_>>();
        match Selection::choose(&index, &index.essential(), &wanted) {
            Ok(selection) => {
                let batches = selection.batches.iter().map(|batch| list(batch).join(", "));
                batches.collect::<Vec<_>>().join(" / ")
            }
            Err(error) => format!("{error}\n{}", Report::from(&error).hints.join("\n")),
        }
    }

    #[test]
    fn relations_are_honoured() {
        let cases: &[(&[&str], &[&str], &str)] = &[
            (&["a 1", "a 1+deb13u1"], &["a"], "a 1+deb13u1"),
            (&["a 1", "a 2"], &["a=1"], "a 1"),
            (&["a 1; Depends: b (<< 2)", "b 1", "b 2"], &["a"], "b 1, a 1"),
            (&["a 1; Depends: gone | c | b", "b 1", "c 1"], &["a"], "c 1, a 1"),
            (&["a 1; Depends: c | b, d", "b 1", "c 1", "d 1; Depends: b"], &["a"], "b 1, d 1, a 1"),
            (
                &["a 1; Depends: v", "b 1; Provides: v", "c 1; Provides: v; Priority: required"],
                &["a"],
                "c 1, a 1",
            ),
            (
                &["a 1; Depends: v (>= 2)", "b 9; Provides: v", "c 1; Provides: v (= 2)"],
                &["a"],
                "c 1, a 1",
            ),
            (
                &["a 1; Depends: b | c", "b 1; Conflicts: d", "c 1", "d 1"],
                &["a", "d"],
                "c 1, a 1, d 1",
            ),
            (&["a 1; Breaks: b (>= 2)", "b 1", "b 2"], &["a", "b"], "a 1, b 1"),
            (&["a 1; Provides: v; Conflicts: v"], &["a"], "a 1"),
            (&["a 2; Depends: gone", "a 1"], &["a"], "a 1"),
            (&["a 1; Depends: b", "b 1; Depends: a"], &["a"], "b 1, a 1"),
            (
                &[
                    "e 1; Essential: yes; Pre-Depends: l",
                    "l 1",
                    "a 1; Pre-Depends: b, l",
                    "b 1; Pre-Depends: c",
                    "c 1",
                    "z 1",
                ],
                &["a", "z"],
                "l 1, e 1 / c 1 / b 1 / a 1, z 1",
            ),
        ];
        for (lines, wanted, expected) in cases {
            assert_eq!(choose(lines, wanted), *expected, "{lines:?}");
        }
    }

    #[test]
    fn what_cannot_be_had_is_explained() {
        let cases: &[(&[&str], &[&str], &[&str])] = &[
            (&["socat 1"], &["socta"], &["did you mean socat?"]),
            (&["a 1", "a 2"], &["a=3"], &["version 3 of a", "they have 2, 1"]),
            (
                &["a 1; Depends: b", "b 1; Depends: c (>= 2)", "c 1"],
                &["a"],
                &["a 1 would require", "b 1 would require", "c (>= 2), for which no"],
            ),
            (&["a 1; Conflicts: v", "b 1; Provides: v"], &["a", "b"], &["b (Conflicts: v)"]),
            (&["a 1; Pre-Depends: b", "b 1; Pre-Depends: a"], &["a"], &["circle: a, b"]),
            (&["a 1; Depends: b (>"], &["a"], &["a 1 is damaged"]),
        ];
        for (lines, wanted, phrases) in cases {
            let message = choose(lines, wanted);
            assert!(phrases.iter().all(|phrase| message.contains(phrase)), "{message}");
        }
    }
}
