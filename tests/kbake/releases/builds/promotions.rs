//! Promotions and rollbacks between folders.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::rig::Team;
use crate::images::rig::tiny::{Tiny, kubernetes};
use crate::releases::tree;
use crate::support::{Run, result};

#[test]
fn a_build_arrives_with_its_bytes_and_a_rerun_writes_nothing() {
    let team = Team::new("staging", "[[addons]]");
    let build = team.release("one");
    let promote =
        |flags| team.builds(&format!("promote staging stable.txt --to production {flags}"));

    let planned = result(&mut promote("--dry-run"), 0);
    assert!(!team.path("production").exists());
    let promoted = result(&mut promote(""), 0);
    assert_eq!(promoted["destinations"], planned["destinations"]);
    assert_eq!(
        promoted["pointers"],
        json!(["production/stable.txt", "production/v1.32.3/build.txt"])
    );
    team.shell("diff -r -x receipts -x promotion.json staging production");
    assert_eq!(team.states("production", 0), [format!("{build} current")]);
    team.builds("check production").succeeds();

    let before = tree(&team.path("production"));
    assert_eq!(result(&mut promote(""), 0)["destinations"][0]["files"]["copied"], 0);
    assert_eq!(tree(&team.path("production")), before);
    // The built-in addons' images were not mirrored, so a site behind an air gap would lack them.
    team.builds("promote staging 1.32.3 --to usb")
        .fails(0, &["coredns", "the folder will lack it"]);
}

#[test]
fn pointers_go_back_only_on_request_and_with_no_checkout() {
    let team = Team::new("store", "");
    let old = team.release("one");
    team.project.edit("v1.32.3", "v1.32.4");
    let (newer, newest) = (team.release("two"), team.release("three"));
    team.shell("rm -r kbake.toml release.lock notes out");
    let back = |build, flags| team.builds(&format!("promote store {build} --to store {flags}"));
    let pointers = || ["store/stable.txt", "store/v1.32.4/build.txt"].map(|key| team.read(key));

    back(&newer, "").fails(1, &["which is newer", "--rollback"]);
    back(&old, "").fails(1, &["stable.txt", "--rollback"]);
    back(&newer, "--rollback --dry-run").succeeds();
    assert_eq!(pointers(), ["v1.32.4", &newest]);

    let mut before = tree(&team.path("store"));
    back(&newer, "--rollback").succeeds();
    back(&old, "--rollback").succeeds();
    assert_eq!(pointers(), ["v1.32.3", &newer]);
    let after = tree(&team.path("store"));
    before.retain(|key, inode| after[key] != *inode);
    assert_eq!(Vec::from_iter(before.keys()), ["stable.txt", "v1.32.4/build.txt"]);
}

#[test]
fn a_build_with_two_versions_is_one_build_in_two_folders() {
    let tiny = Tiny::new();
    let team = Team::with_image(&tiny, "staging", "kubernetes = 'newer.tar.gz'");
    team.project.edit("'stable.txt'", "['stable.txt', 'stable-{minor}.txt']");
    team.write("newer.tar.gz", kubernetes("v1.33.1", &[]));
    let [old, new] = ["one", "two"].map(|notes| {
        team.write("notes", notes);
        team.kbake("release --plan --update=all").succeeds();
        // Leave the image's receipt as if its job had run, which spares the test its bake.
        let (build, job) = (team.project.build(), "image-tiny-v1.33.1");
        let outputs = json!({ "files": [], "containers": [] });
        let receipt = json!({ "format": 1, "build": build, "job": job, "outputs": outputs });
        team.write(&format!("staging/v1.32.3/{build}/receipts/{job}.json"), receipt.to_string());
        team.release(notes)
    });

    team.builds("promote staging v1.33.1 --to production").succeeds();
    let pointers = ["stable.txt", "stable-1.33.txt", "v1.32.3/build.txt", "v1.33.1/build.txt"];
    let texts = pointers.map(|key| team.read(&format!("production/{key}")));
    assert_eq!(texts, ["v1.32.3", "v1.33.1", &new, &new]);
    assert_eq!(team.states("production", 0), [format!("{new} current")]);
    team.shell(&format!("echo >>production/v1.33.1/{new}/release.md"));
    assert_eq!(team.faults("production"), [format!("changed file v1.33.1/{new}/release.md")]);

    // One version's pointer keeps the whole build.
    team.write("staging/v1.33.1/build.txt", &old);
    let prune = || team.builds("prune staging --keep 0 --older-than 0d --yes").succeeds();
    assert!(prune().contains("named by v1.33.1/build.txt"));
    team.write("staging/v1.33.1/build.txt", &new);
    prune();
    assert_eq!(tree(&team.path("staging")).keys().find(|key| key.contains(&old)), None);
}

#[test]
fn nothing_that_fails_its_check_is_made_current() {
    let team = Team::new("staging", "[[addons]]");
    team.make_key("ours");
    team.make_key("theirs");
    team.project.edit("[[addons]]", "sign-key = 'ours.pem'\n[[addons]]");
    let (old, build) = (team.release("one"), team.release("two"));
    let folder = format!("v1.32.3/{build}");
    for (damage, key, phrase) in [
        (":", "theirs", "signature of"),
        ("printf 'Two' >files/notes", "ours", "files/notes has changed"),
        ("rm files/notes", "ours", "files/notes is missing"),
        ("echo >>addons/logging.yaml", "ours", "logging.yaml has changed"),
        ("echo >>release.lock", "ours", "release.lock has changed"),
        ("echo >>release.md", "ours", "release.md has changed"),
        ("echo >>release.json", "ours", "signature of"),
        ("rm release.json.sigstore.json", "ours", "is not signed"),
        (&format!("cp ../{old}/provenance.sigstore.json ."), "ours", "provenance of"),
        (&format!("cp ../{old}/release.json* ."), "ours", "describes another build"),
    ] {
        team.shell(&format!(
            "rm -rf copy production; cp -a staging copy; cd copy/{folder}; {damage}"
        ));
        team.builds(&format!("promote copy {build} --to production --key {key}.pub"))
            .fails(1, &[phrase]);
        let written = tree(&team.path("production"));
        let is_final = |key: &&String| key.ends_with(".txt") || key.ends_with("release.json");
        assert_eq!(written.keys().find(is_final), None, "{damage}");
        team.builds(&format!("check copy {build} --key {key}.pub")).exits(1);
    }

    let promote =
        || team.builds(&format!("promote staging {build} --to production --key ours.pub"));
    team.write(&format!("production/{folder}/addons/extra.yaml"), "kind: Pod");
    promote().fails(1, &["extra.yaml lies among the manifests"]);
    team.shell(&format!(
        "cd production/{folder}; rm addons/extra.yaml; mkdir files; echo other >files/notes"
    ));
    promote().fails(1, &["files/notes is already there with other content", "--force"]);
    assert!(!team.path("production/stable.txt").exists());
    promote().arg("--force").succeeds();
    let checked = result(&mut team.builds("check production --key ours.pub"), 0);
    assert_eq!(checked["builds"][0]["signature"], "verified");
}

#[test]
fn the_unsigned_placement_cannot_pass_off_a_marker_or_a_manifest() {
    let team = Team::new("staging", "");
    let folder = format!("v1.32.3/{}", team.release("one"));
    team.builds("promote staging stable.txt --to usb").succeeds();
    let path = format!("usb/{folder}/promotion.json");
    let honest = team.project.json(&path);
    let digest = kbake_common::digest::Digest::of("");
    let extra =
        json!([{ "key": format!("{folder}/addons/extra.yaml"), "size": 0, "digest": digest }]);
    let signed_file = format!("./{folder}/files/notes");
    for (key, value) in [
        ("markers", json!({ "stable.txt": "v9.9.9" })),
        ("markers", json!({ signed_file: "v1.32.3" })),
        ("manifests", extra),
    ] {
        let mut forged = honest.clone();
        forged[key] = value;
        team.write(&path, forged.to_string());
        team.builds("check usb").fails(1, &["does not fit release.json"]);
        team.builds("promote usb v1.32.3 --to site --rollback").fails(1, &["does not fit"]);
    }

    team.write(&path, honest.to_string());
    team.write("site/stable.txt", "someone's text");
    team.builds("promote usb v1.32.3 --to site --rollback").fails(1, &["holds no version"]);
    let hidden = format!("{folder}/addons/x.kbake-parts/extra.yaml");
    team.write(&format!("usb/{hidden}"), "kind: Pod");
    team.write("usb/stable.txt", "v1.40.0");
    let faults = ["changed marker stable.txt".to_owned(), format!("unlisted file {hidden}")];
    assert_eq!(team.faults("usb"), faults);
}

#[test]
fn undoing_a_rebuild_of_an_old_version_leaves_the_newer_versions_marker() {
    let team = Team::new("store", "");
    let (good, _bad) = (team.release("one"), team.release("two"));
    team.project.edit("v1.32.3", "v1.33.0");
    team.release("three");
    let back = || team.builds(&format!("promote store {good} --to store --rollback"));
    for _ in 0..2 {
        back().fails(0, &["stable.txt stays at v1.33.0"]);
        assert_eq!(team.read("store/stable.txt"), "v1.33.0");
        assert_eq!(team.read("store/v1.32.3/build.txt"), good);
    }
    back().arg("--force").succeeds();
    assert_eq!(team.read("store/stable.txt"), "v1.32.3");
}

#[test]
fn a_dry_run_finds_a_document_that_is_in_the_way() {
    let team = Team::new("staging", "");
    let build = team.release("one");
    team.write(&format!("live/v1.32.3/{build}/release.md"), "other");
    team.builds("promote staging stable.txt --to live --dry-run")
        .fails(1, &["release.md is already there with other content"]);
}

#[test]
fn a_record_cannot_make_a_promotion_write_outside_its_destination() {
    let team = Team::new("stores/staging", "");
    team.project.edit("'stable.txt'", "['stable.txt', '../latest.txt']");
    let build = team.release("one");
    let promote = || team.builds(&format!("promote stores/staging {build} --to usb/k8s"));
    promote().fails(0, &["the marker ../latest.txt is left out"]);
    assert!(team.path("usb/k8s/stable.txt").exists() && !team.path("usb/latest.txt").exists());

    let path = format!("stores/staging/v1.32.3/{build}/release.json");
    let record = team.read(&path);
    for key in ["../notes", "stable.txt", &format!("v1.32.3/{build}/../../../notes")] {
        team.write(&path, record.replace(&format!("v1.32.3/{build}/files/notes"), key));
        promote().fails(1, &["outside its build"]);
    }
}

#[test]
fn a_private_file_stays_private_and_a_users_checksum_keeps_its_form() {
    let team = Team::new("staging", "");
    team.project.edit("'notes'", "['notes', 'bin']");
    team.write("bin/tool", "#!/bin/sh");
    team.write("bin/token", "secret");
    team.shell("chmod 600 bin/token; cd bin; sha256sum tool >tool.sha256");
    let build = team.release("one");
    team.builds("promote staging stable.txt --to production").succeeds();

    let path = |name| format!("production/v1.32.3/{build}/{name}");
    let mode = |name| team.path(&path(name)).metadata().unwrap().permissions().mode();
    for name in
        ["files/token", "files/token.sha256", "release.json", "release.lock", "promotion.json"]
    {
        assert_eq!(mode(name) & 0o077, 0, "{name}");
    }
    assert_ne!(mode("files/tool") & 0o100, 0);
    assert_eq!(team.read(&path("files/tool.sha256")), team.read("bin/tool.sha256"));
}

#[test]
fn a_sites_file_gives_the_destinations_the_markers_and_the_key() {
    let team = Team::new("staging", "");
    team.make_key("ours");
    let unsigned = team.release("one");
    team.project.edit("[upload]", "sign-key = 'ours.pem'\n[upload]");
    let signed = team.release("two");
    let file =
        "key = '../ours.pub'\n[upload]\ndestination = ['a', 'b']\nmarker = 'live-{minor}.txt'\n";
    team.write("site/kbake.toml", format!("\u{feff}{}", file.replace('\n', "\r\n")));
    let promote = |build| team.builds(&format!("promote staging {build} --config site/kbake.toml"));

    promote(&unsigned).fails(1, &["is not signed"]);
    promote(&signed).succeeds();
    for store in ["site/a", "site/b"] {
        assert_eq!(team.read(&format!("{store}/live-1.32.txt")), "v1.32.3");
        assert!(!team.path(store).join("stable.txt").exists());
    }
}

#[test]
fn a_wrong_call_names_its_cause() {
    let team = Team::new("staging", "");
    let build = team.release("one");
    team.write("staging/v1.32.3/build.txt", format!("\u{feff}{}\r\n", build.to_uppercase()));
    team.builds(&format!("check staging v1.32.3/{build}/")).succeeds();
    team.builds("check staging v1.32.3").succeeds();
    for (line, phrase) in [
        ("list nowhere", "there is no folder nowhere"),
        ("list https://me:secret@host/b", "does not upload to https://"),
        ("list staging --package a<", "in quotes"),
        ("check . ", "has no current build"),
        ("check staging v1.33.0", "has no current build of v1.33.0"),
        ("check staging 20200101T000000Z-00000000", "has no finished build"),
        ("check staging latest", "is not a build's id, a version, or a marker"),
        ("check staging --key notes", "notes"),
        ("promote staging stable.txt", "--to"),
        ("promote staging stable.txt --to a --config b", "cannot be used with"),
        ("prune staging --keep 1", "--older-than"),
    ] {
        assert!(!team.builds(line).fails(2, &[phrase]).contains("secret"));
    }
}
