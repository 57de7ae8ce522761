//! What OpenStack, GCE and Azure add to a full build, by the processor time of each crate in one.

use std::collections::BTreeSet;
use std::process::Command;

use crate::support::{Run, folder, write};

const MOST: f64 = 0.25;
/// These have the clouds' code. All else that they have is counted against the clouds too.
const OWN: [&str; 2] = ["kbake ", "kbake-release "];
/// Runs rustc, and writes down how long it took.
const TIMED: &str = r#"#!/bin/sh
exec /usr/bin/time --quiet --append --output="$0.log" --format="%U %S $CARGO_PKG_NAME v$CARGO_PKG_VERSION" "$@""#;

pub(crate) fn run() {
    let work = folder();
    let mut build = cargo("build");
    build.env("RUSTC_WRAPPER", write(work.path().join("timed"), TIMED));
    build.env("CARGO_TARGET_DIR", work.path().join("target")).succeeds();

    let shared = crates_with_aws_alone();
    let (mut added, mut rest) = (0.0, 0.0);
    for line in fs_err::read_to_string(work.path().join("timed.log")).unwrap().lines() {
        let [user, system, name] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { continue };
        let is_added = !shared.contains(name) || OWN.iter().any(|own| name.starts_with(own));
        let sum = if is_added { &mut added } else { &mut rest };
        *sum += user.parse::<f64>().unwrap() + system.parse::<f64>().unwrap();
    }
    let share = added / rest;
    println!("the other clouds' crates, with kbake and kbake-release: {added:.0} s");
    println!("the rest: {rest:.0} s, to which they add {share:.3} (target: {MOST})");
    assert!(share <= MOST, "the target is missed");
}

/// Each as `NAME vVERSION`.
fn crates_with_aws_alone() -> BTreeSet<String> {
    let mut tree = cargo("tree");
    tree.args(["--no-default-features", "--features=aws", "--edges=no-dev", "--prefix=none"]);
    let name = |line: &str| Vec::from_iter(line.split(' ').take(2)).join(" ");
    tree.succeeds().lines().map(name).collect()
}

fn cargo(verb: &str) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR")).args([verb, "--locked"]);
    cargo
}
