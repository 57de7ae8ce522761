//! `--harden`, as OpenSCAP's CIS profile finds the booted node.

use std::path::Path;

use serde_json::json;

use super::turn;
use crate::images::rig::disk::Baked;
use crate::images::rig::guest::Guest;
use crate::images::rig::{debian, folder, real_kubernetes, shell};
use crate::support::{Run, kbake};

const SCAN: &str =
    "oscap xccdf eval --progress --profile cis_level1_server /opt/rules.xml || test $? = 2";

/// How many rules pass, and the names of those that apply and do not.
fn scan(work: &Path, flags: &[&str]) -> (usize, Vec<String>) {
    let mut bake = kbake();
    bake.current_dir(work).args([
        "image",
        "--package=openscap-scanner",
        "--overlay=site",
        "--output=node",
        "--kubernetes",
    ]);
    bake.arg(real_kubernetes()).args(flags).succeeds();
    let mut guest = Guest::new(&Baked::open(&work.join("node")));
    let seeded = guest.seeded(json!({}));
    guest.boot(&seeded, &[]);
    guest.assert_healthy();

    let report = guest.run(SCAN);
    let results = report.lines().filter_map(|line| {
        line.strip_prefix("xccdf_org.ssgproject.content_rule_")?.split_once(':')
    });
    let applying = Vec::from_iter(
        results.filter(|(_, result)| !matches!(*result, "notapplicable" | "notchecked")),
    );
    let failing = Vec::from_iter(
        applying.iter().filter(|(_, result)| *result != "pass").map(|(rule, _)| (*rule).to_owned()),
    );
    (applying.len() - failing.len(), failing)
}

/// Debian's stable releases have no CIS profile yet.
fn fetch_rules(work: &Path) {
    debian::extract("forky", "ssg-debian", work);
    shell(work, "install -D usr/share/xml/scap/ssg/content/ssg-debian13-ds.xml site/opt/rules.xml");
}

#[test]
#[ignore = "test-full"]
#[expect(clippy::print_stdout, reason = "docs/figures.md states this")]
fn nine_in_ten_rules_pass_on_a_hardened_node() {
    let (_turn, work) = (turn(), folder());
    fetch_rules(work.path());
    let (passing, failing) = scan(work.path(), &["--harden"]);
    println!("hardened: {passing} rules pass, and {} fail: {failing:?}", failing.len());
    assert!(passing > 200 && passing >= 9 * failing.len());
}

#[test]
#[ignore = "test-full"]
#[expect(clippy::print_stdout, reason = "docs/figures.md states this")]
fn far_fewer_rules_pass_on_a_plain_node() {
    let (_turn, work) = (turn(), folder());
    fetch_rules(work.path());
    let (passing, failing) = scan(work.path(), &[]);
    println!("plain: {passing} rules pass, and {} fail", failing.len());
    assert!(passing > 100 && passing < 4 * failing.len());
}
