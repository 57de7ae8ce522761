//! `builds prune` in a folder.

use super::rig::Team;
use crate::releases::{list, text, tree};
use crate::support::{Run, result};

/// Each build as `FATE: REASON`, the newest first.
#[track_caller]
fn prune(team: &Team<'_>, flags: &str) -> Vec<String> {
    let pruned = result(&mut team.builds(&format!("prune store {flags}")), 0);
    let fate =
        |build: &serde_json::Value| format!("{}: {}", text(&build["fate"]), text(&build["reason"]));
    list(&pruned["builds"]).map(fate).collect()
}

fn age(team: &Team<'_>, builds: &[String], time: &str) {
    for build in builds {
        let date = format!("$(date -Iseconds -d '{time} ago')");
        team.shell(&format!("find store/*/{build} -exec touch -h -d {date} {{}} +"));
    }
}

#[test]
fn only_what_no_rule_keeps_is_removed_and_only_with_yes() {
    let team = Team::new("store", "");
    let builds = ["0", "1", "2", "3", "4", "5", "6"].map(|notes| team.release(notes));
    team.builds(&format!("promote store {} --to store --rollback", builds[0])).succeeds();
    team.shell(&format!(
        "cd store/v1.32.3; rm {}/release.json {}/release.json",
        builds[5], builds[6]
    ));
    team.write("store/v1.32.3/kubelet", "not a build's");
    team.write("kept/file", "not the store's");
    team.shell(&format!("ln -s ../../../kept store/v1.32.3/{}/link", builds[1]));
    age(&team, &builds[..6], "40 days");
    age(&team, &builds[2..3], "2 days");
    let plan = [
        "kept: may still be written",
        "to-remove: abandoned",
        "kept: among the newest 2",
        "kept: among the newest 2",
        "kept: not old enough",
        "to-remove: old, and not in use",
        "kept: named by v1.32.3/build.txt",
    ];

    let mut before = tree(&team.path(""));
    for flags in ["", "--yes --dry-run"] {
        assert_eq!(prune(&team, &format!("--keep 2 --older-than 30d {flags}")), plan);
        assert_eq!(tree(&team.path("")), before);
    }
    let done = plan.map(|fate| fate.replace("to-remove", "removed"));
    assert_eq!(prune(&team, "--keep 2 --older-than 30d --yes"), done);
    before.retain(|key, _| !key.contains(&builds[1]) && !key.contains(&builds[5]));
    assert_eq!(tree(&team.path("")), before);
    assert!(!team.path("store/v1.32.3").join(&builds[1]).exists());

    // A rerun of a finished build has begun to replace a lost file.
    team.shell(&format!("touch store/v1.32.3/{}/files/.a.kbake-partial", builds[3]));
    assert_eq!(prune(&team, "--keep 0 --older-than 0d")[2], "kept: may still be written");
    age(&team, &builds[3..4], "40 days");
    prune(&team, "--keep 0 --older-than 0d --yes");
    let left = [format!("{} unfinished", builds[6]), format!("{} current", builds[0])];
    assert_eq!(team.states("store", 0), left);
    team.builds("check store").succeeds();
}

#[test]
fn each_minor_version_keeps_its_own_and_doubt_keeps_a_build() {
    let team = Team::new("store", "");
    let mut builds = vec![team.release("1"), team.release("2"), team.release("3")];
    team.project.edit("v1.32.3", "v1.33.0");
    builds.extend(["4", "5", "6"].map(|notes| team.release(notes)));
    age(&team, &builds, "40 days");
    team.write("store/v1.32.3/build.txt", "<html>");
    team.write(&format!("store/v1.33.0/{}/release.json", builds[3]), "{");
    assert_eq!(
        prune(&team, "--keep 2 --older-than 0d --yes"),
        [
            "kept: named by v1.33.0/build.txt",
            "kept: among the newest 2",
            "kept: its release.json cannot be read",
            "kept: among the newest 2",
            "kept: among the newest 2",
            "kept: v1.32.3/build.txt is damaged, and may mean it",
        ]
    );
}
