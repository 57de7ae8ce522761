//! The builds that kbake 0.1.0 and 0.2.0 published work as unsigned ones.

use serde_json::Value;

use super::rig::Team;
use crate::releases::text;
use crate::support::{Run, result};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kbake/releases");

#[test]
fn they_are_listed_checked_promoted_and_pruned() {
    for stored in ["0.1.0/stored", "0.2.0/release/stored"] {
        let team = Team::new("store", "");
        team.shell(&format!(
            "cp -r '{FIXTURES}/{stored}' old; cd old
             mkdir -p images/site; mv image.json kbake.lock images/site"
        ));
        let mut record: Value = team.project.json("old/release.json");
        let build = text(&record["build"]).to_owned();
        let upload = || team.kbake(&format!("upload old store/v1.32.3/{build} --force")).succeeds();
        upload();
        // The disk is too large to keep among the tests' files.
        assert_eq!(team.states("store", 1), [format!("{build} incomplete")]);
        team.builds(&format!("promote store {build} --to usb")).fails(1, &["is missing"]);
        let is_kept = |file: &Value| team.path("store").join(text(&file["key"])).exists();
        record["files"].as_array_mut().unwrap().retain(is_kept);
        team.write("old/release.json", record.to_string());
        upload();

        let listed = result(&mut team.builds("list store --package openssl<99"), 0);
        assert_eq!(listed["builds"][0]["packages"][0]["name"], "openssl", "{stored}");
        team.builds(&format!("check store {build} --skip machine-images")).succeeds();
        team.builds(&format!("promote store {build} --to production")).succeeds();
        assert_eq!(team.read("production/v1.32.3/build.txt"), build);
        assert!(team.builds("check production").succeeds().contains("it is unsigned"));
        team.make_key("ours");
        team.builds("check production --key ours.pub").fails(1, &["is not signed"]);

        // Their records have no digest of the lock, but their ids have.
        team.shell(&format!(
            "sed -i 's/\"openssl\"/\"openssh\"/' production/*/{build}/release.lock"
        ));
        assert_eq!(
            team.faults("production"),
            [format!("failed file v1.32.3/{build}/release.lock")]
        );
        team.builds("prune store --keep 0 --older-than 0d --yes").succeeds();
        assert_eq!(team.states("store", 0), [""; 0]);
    }
}
