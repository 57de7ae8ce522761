//! Seeded property tests of the parsers and the solver.

use std::collections::BTreeSet;

use kbake_common::architecture::Architecture;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::index::{Id, fixture};
use super::release::Release;
use super::{Index, Package, Selection, Version, relation};

/// Two versions each of `a` to `d`, with random relations among them and to the virtual `v`.
fn archive() -> impl Strategy<Value = Vec<String>> {
    let relation = r"[a-dv]( \((<<|=|>=) [12]\))?";
    let fields = format!(
        r"(; Depends: {relation}( \| {relation})?(, {relation})?)?(; Conflicts: {relation})?(; Provides: v)?"
    );
    vec(proptest::string::string_regex(&fields).unwrap(), 8).prop_map(|fields| {
        let names = ["a 1", "a 2", "b 1", "b 2", "c 1", "c 2", "d 1", "d 2"];
        names.iter().zip(fields).map(|(name, fields)| format!("{name}{fields}")).collect()
    })
}

/// Debian Policy's rules, checked directly.
fn is_installable(index: &Index, set: &BTreeSet<Id>) -> bool {
    let name = |id: Id| &index[id].pinned.name;
    let present = |relation| {
        index.matching(relation).into_iter().filter(|id| set.contains(id)).collect::<Vec<_>>()
    };
    let names: BTreeSet<_> = set.iter().map(|&id| name(id)).collect();
    let all: Vec<_> = set
        .iter()
        .map(|&id| (id, index.needs(id).unwrap(), index.relations(id, |it| &it.conflicts).unwrap()))
        .collect();
    names.len() == set.len()
        && names.contains(&"a".to_owned())
        && all.iter().all(|(id, needs, conflicts)| {
            needs.iter().all(|need| need.iter().any(|relation| !present(relation).is_empty()))
                && conflicts
                    .iter()
                    .flatten()
                    .all(|relation| present(relation).iter().all(|other| other == id))
        })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_solver_finds_a_sound_answer_exactly_when_there_is_one(lines in archive()) {
        let index = fixture(&lines.iter().map(String::as_str).collect::<Vec<_>>());
        let subset = |bits: usize| (0..8).filter(|id| bits >> id & 1 == 1).collect();
        match Selection::choose(&index, &[], &["a".parse().unwrap()]) {
            Ok(selection) => {
                let chosen = (0..8).filter(|&id| selection.packages().any(|it| *it == index[id].pinned));
                prop_assert!(is_installable(&index, &chosen.collect()));
            }
            Err(_) => prop_assert!(!(0..256).any(|bits| is_installable(&index, &subset(bits)))),
        }
    }

    #[test]
    fn versions_are_in_a_total_order(texts in vec("[01a~.:+-]{0,5}", 3)) {
        let mut versions: Vec<Version> = texts.iter().map(|text| text.as_str().into()).collect();
        versions.sort();
        prop_assert!(versions[0] <= versions[2]);
        prop_assert_eq!(versions[0].cmp(&versions[1]), versions[1].cmp(&versions[0]).reverse());
    }

    #[test]
    fn no_text_makes_a_parser_panic(text in "(Package|SHA256|Date|Size|: |\n|\n |[ ,|()<=>:é#a1])*") {
        let _ = Release::parse(&text);
        let _ = Package::parse_index(&text, "test", Architecture::Amd64);
        let _ = relation::parse(&text, Architecture::Amd64);
    }
}
