//! What `builds list` and `builds check` find in a folder.

use serde_json::{Value, json};

use super::rig::{IMAGE_JOB, Team};
use crate::images::rig::archive;
use crate::images::rig::tiny::{INDEX, SUITE, Tiny};
use crate::manual::diff;
use crate::releases::{list, text};
use crate::support::{Run, result};

#[test]
fn each_fault_of_a_file_is_named() {
    let team = Team::new("store", "[[addons]]");
    let folder = format!("v1.32.3/{}", team.release("one"));
    // A scan's report beside the build does no harm.
    team.write(&format!("store/{folder}/scan.json"), "{}");
    assert!(team.builds("check store").succeeds().contains("it is unsigned"));

    team.shell(&format!(
        "cd store/{folder}; printf One >files/notes; rm addons/logging.yaml; touch addons/extra.yaml
         printf %064d 0 >release.md.sha256"
    ));
    let expected = [
        "missing file $/addons/logging.yaml",
        "changed file $/files/notes",
        "changed checksum $/release.md.sha256",
        "unlisted file $/addons/extra.yaml",
    ];
    assert_eq!(team.faults("store"), expected.map(|fault| fault.replace('$', &folder)));
    team.builds("check store --skip files").succeeds();
}

#[test]
fn a_list_tells_each_state_apart() {
    let team = Team::new("store", "");
    let builds = ["1", "2", "3", "4", "5"].map(|notes| team.release(notes));
    let [unfinished, incomplete, unreadable, ..] = &builds;
    team.shell(&format!(
        "cd store/v1.32.3; rm {unfinished}/release.json {incomplete}/files/notes
         echo '{{\"format\": 2}}' >{unreadable}/release.json; mkdir other; touch other/a ../vendor.txt"
    ));
    let states = ["unfinished", "incomplete", "unreadable", "finished", "current"];
    let expected = builds.iter().zip(states).rev().map(|(id, state)| format!("{id} {state}"));
    assert_eq!(team.states("store", 1), Vec::from_iter(expected));
    team.builds("list store").fails(1, &["files/notes is missing", "upgrade kbake"]);

    let current = &result(&mut team.builds("list store"), 1)["builds"][0];
    let size =
        team.shell(&format!("find store/v1.32.3/{} -type f -exec cat {{}} + | wc -c", builds[4]));
    assert_eq!(current["size"].to_string(), size.trim());
    assert_eq!([&current["versions"], &current["signed"]], [&json!(["v1.32.3"]), &json!(false)]);
}

#[test]
fn builds_are_found_by_their_packages_and_compared_with_the_archive() {
    let tiny = Tiny::new();
    let team = Team::with_image(&tiny, "store", "");
    let release = |name: &str| {
        diff::image(&team.path(name), "v1.32.3", &[], ":", "");
        team.release_image(&team.path(name), &Value::Null)
    };
    let old = release("old");
    let updates = || team.builds("check store --updates --skip files --distro tiny.toml");
    assert!(updates().succeeds().contains("The archives have no newer packages"));
    team.builds("check store --updates").fails(2, &["your own recipe tiny", "--distro"]);

    let lines = ["base 1:2.7.1-1; Essential: yes", "containerd 1.7.24~ds1-6"];
    let debs = lines.map(|line| archive::deb(line, &[("key", &tiny.signer.fingerprint)]));
    let index = (INDEX, archive::pool(&tiny.site, "/debian", &debs));
    tiny.sign(&archive::release(&tiny.site, SUITE, "Codename: tiny\n", index), "");
    let checked = &result(&mut updates(), 1)["builds"][0];
    let update =
        json!({ "job": IMAGE_JOB, "name": "base", "pinned": "1", "available": "1:2.7.1-1" });
    assert_eq!([&checked["updates"], &checked["intact"]], [&json!([update]), &json!(true)]);

    let new = release("new");
    updates().succeeds();
    for (query, expected) in [
        ("base<2.7.1", vec![&*old]),
        ("base<2.8", vec![&*new, &*old]),
        ("base=2.7.1", vec![&*new]),
        ("openssl", vec![]),
    ] {
        let listed = result(&mut team.builds(&format!("list store --package {query}")), 0);
        assert_eq!(Vec::from_iter(list(&listed["builds"]).map(|it| text(&it["build"]))), expected);
    }
    // A build whose packages are not known must not pass for one that lacks the package.
    team.shell(&format!("rm store/v1.32.3/{old}/release.lock"));
    assert!(team.builds("list store --package openssl").exits(1).0.contains(&old));
}
