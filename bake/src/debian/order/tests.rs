//! The choice and the order of packages, on small indexes.

use itertools::Itertools;
use kbake_common::error::Report;

use super::*;
use crate::debian::index::fixture;

/// The batches for `wanted`, as `a 1, b 2 / c 1`, or the error and its hints.
fn choose(lines: &[&str], wanted: &[&str]) -> String {
    let index = fixture(lines);
    let wanted: Vec<_> = wanted.iter().map(|text| text.parse().unwrap()).collect();
    let list = |batch: &Vec<Pinned>| batch.iter().map(Pinned::to_string).collect::<Vec<_>>();
    match Selection::choose(&index, &index.essential(), &wanted) {
        Ok(selection) => {
            let mut batches = selection.batches.iter().map(|batch| list(batch).join(", "));
            batches.join(" / ")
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
        (&["a 1; Depends: b | c", "b 1; Conflicts: d", "c 1", "d 1"], &["a", "d"], "c 1, a 1, d 1"),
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
fn added_packages_leave_the_base_as_it_is_unless_they_change_its_packages() {
    let index = fixture(&[
        "e 1; Essential: yes",
        "m 1; Depends: x | y",
        "a 1; Pre-Depends: b, m",
        "b 1",
        "x 1",
        "y 1",
    ]);
    let wanted = |names: &str| Vec::from_iter(names.split(' ').map(|it| it.parse().unwrap()));
    let layers = |names| {
        let chosen =
            Selection::choose_on_base(&index, &index.essential(), &wanted("m"), &wanted(names));
        let batch = |batch: &Vec<Pinned>| String::from_iter(batch.iter().map(|it| &*it.name));
        let list = |layer: &[Vec<Pinned>]| layer.iter().map(batch).join(" ");
        <[_; 2]>::from(chosen.unwrap().layers()).map(list)
    };
    assert_eq!(layers("m"), ["e xm", ""]);
    assert_eq!(layers("m x"), ["e xm", ""]);
    assert_eq!(layers("m a"), ["e xm", "b a"]);
    assert_eq!(layers("m y"), ["e ym", ""]);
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

#[test]
fn an_essential_init_system_is_installed_after_the_other_essential_packages() {
    let lines = [
        "init 1; Essential: yes; Pre-Depends: systemd",
        "login 1; Essential: yes; Pre-Depends: pam",
        "pam 1",
        "systemd 1",
    ];
    assert_eq!(choose(&lines, &[]), "pam 1, login 1 / systemd 1 / init 1");
}
