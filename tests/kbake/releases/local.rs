//! Releases with no image, into folders: the lock, receipts and pointers.

use std::process::Command;

use super::{Project, list, pod, result, states, text, tree};
use crate::images::rig::shell;
use crate::images::rig::site::Site;
use crate::support::Run;
use crate::support::process::kill_when;

const FILE: &str = r#"
kubernetes = "v1.32.3"

[[addons]]
path = "manifests"
region = ["east", "west"]
registry = "{region}.example/k8s-{minor}"
mirror = false
memory-limit = "64Mi"

[upload]
destination = ["one", "two"]
path = "bin"
marker = ["stable.txt", "stable-{minor}.txt"]
"#;

fn project() -> Project {
    let project = Project::new(FILE);
    project.write("manifests/app.yaml", pod("quay.io/app:1"));
    project.write("bin/a tool|é", "tool");
    project
}

#[test]
fn a_release_is_what_its_record_says_and_a_rerun_writes_nothing() {
    let project = project();
    assert_eq!(
        states(&mut project.release(&[]), 0),
        ["addons-east done", "addons-west done", "files done", "finish done"]
    );
    let (build, record) = (project.build(), project.json("out/release/release.json"));
    let mut sums = String::new();
    for file in list(&record["files"]) {
        for location in list(&file["locations"]) {
            sums += &format!("{}  {}\n", &text(&file["digest"])["sha256:".len()..], text(location));
        }
    }
    project.write("sums", sums);
    assert_eq!(shell(&project.path(""), "sha256sum --check sums").lines().count(), 6);
    for place in ["one", "two"] {
        assert_eq!(project.read(&format!("{place}/stable-1.32.txt")), "v1.32.3");
        assert_eq!(project.read(&format!("{place}/v1.32.3/build.txt")), build);
        assert_eq!(project.json(&format!("{place}/v1.32.3/{build}/release.json")), record);
        assert_eq!(
            project.read(&format!("{place}/v1.32.3/{build}/release.lock")),
            project.read("release.lock")
        );
    }
    assert!(project.read("out/release/release.md").contains("/files/a tool\\|é` | 4 B |"));

    let mut flags = crate::transfers::rig::kbake("addons");
    flags
        .arg(project.path("manifests"))
        .args(["--registry=west.example/k8s-1.32", "--memory-limit=64Mi"]);
    assert_eq!(
        project.read(&format!("one/v1.32.3/{build}/addons/west/app.yaml")),
        flags.succeeds()
    );

    let before = tree(&project.path("one"));
    assert_eq!(
        states(&mut project.release(&[]), 0),
        ["addons-east present", "addons-west present", "files present", "finish done"]
    );
    assert_eq!(tree(&project.path("one")), before);
}

#[test]
fn the_last_job_moves_nothing_until_every_receipt_holds() {
    let project = project();
    project.release(&["--only=files"]).fails(2, &["no release.lock", "--plan"]);
    project.release(&["--plan"]).succeeds();
    assert!(!project.path("one").exists() && !project.path("out").exists());
    project.release(&["--only=addons-est"]).fails(2, &["did you mean addons-east?"]);

    let (build, finish) = (project.build(), || project.release(&["--only=finish"]));
    assert_eq!(states(&mut project.release(&["--only=files"]), 0), ["files done"]);
    project.release(&["--only=addons-east"]).succeeds();
    let tool = format!("two/v1.32.3/{build}/files/a tool|é");
    project.write(&tool, "fool");
    finish()
        .fails(1, &["addons-west: it has left no receipt", &format!("files: {tool} is missing")]);
    assert_eq!(
        states(&mut project.release(&[]), 1),
        ["addons-east present", "addons-west done", "files failed", "finish withheld"]
    );
    assert!(!tree(&project.path("")).keys().any(|name| name.ends_with(".txt")));

    project.release(&["--only=files", "--force"]).succeeds();
    assert_eq!(project.read(&tool), "tool");
    let receipts = ["one", "two"].map(|it| format!("{it}/v1.32.3/{build}/receipts/files.json"));
    let good = project.read(&receipts[0]);
    for (bad, said) in [
        (good.replace("\"format\": 1", "\"format\": 2"), "upgrade kbake"),
        (good.replace(&build[..4], "1999"), "is damaged"),
        ("{".to_owned(), "is damaged"),
    ] {
        receipts.iter().for_each(|name| project.write(name, &bad));
        finish().fails(1, &[said]);
    }
    project.release(&["--only=files"]).succeeds();

    // The last job needs none of the others' inputs.
    shell(&project.path(""), "rm -r bin manifests");
    assert_eq!(states(&mut finish(), 0), ["finish done"]);
    assert_eq!(project.read("two/stable.txt"), "v1.32.3");
}

#[test]
fn an_edit_is_refused_until_it_is_made_a_new_build_which_replaces_nothing() {
    let project = project();
    project.release(&[]).succeeds();
    let (first, lock, before) =
        (project.build(), project.read("release.lock"), tree(&project.path("one")));
    project.release(&["--update=all"]).fails(0, &["Nothing has changed"]);

    project.write("bin/new", "new");
    project.release(&[]).fails(2, &["new changed since release.lock", "--update edits"]);
    project.write("manifests/app.yaml", pod("quay.io/app:2"));
    project.release(&["--only=addons-west"]).fails(2, &["addons-west", "app.yaml changed"]);
    project.edit("64Mi", "65Mi");
    project.release(&["--plan"]).fails(2, &["[[addons]] changed"]);
    assert_eq!(project.read("release.lock"), lock);

    project.release(&["--update=edits"]).succeeds();
    assert!(project.build() > first);
    assert_eq!(project.read("one/v1.32.3/build.txt"), project.build());
    let after = tree(&project.path("one"));
    let replaced = before.iter().filter(|&(name, inode)| after.get(name) != Some(inode));
    assert_eq!(Vec::from_iter(replaced.map(|(name, _)| name)), ["v1.32.3/build.txt"]);
}

#[test]
fn pointers_go_back_to_an_older_build_or_version_only_on_request() {
    let project = project();
    project.release(&[]).succeeds();
    let (old_build, old_lock) = (project.build(), project.read("release.lock"));
    let go_back = |phrases: &[&str]| {
        project.write("kbake.toml", FILE);
        project.write("release.lock", &old_lock);
        let before = tree(&project.path("one"));
        for arguments in [&[][..], &["--plan"], &["--only=files"], &["--only=finish"]] {
            project.release(arguments).fails(1, phrases);
        }
        assert_eq!(tree(&project.path("one")), before);
        project.release(&["--rollback"]).succeeds();
        assert_eq!(project.read("two/v1.32.3/build.txt"), old_build);
        assert_eq!(project.read("two/stable.txt"), "v1.32.3");
    };

    project.edit("64Mi", "65Mi");
    project.release(&["--update=edits"]).succeeds();
    go_back(&["build.txt", &format!("newer than {old_build}"), "--rollback"]);

    project.edit("v1.32.3", "v1.33.0");
    project.release(&["--update=edits"]).succeeds();
    go_back(&["stable.txt", "it says v1.33.0", "--rollback"]);
    assert_eq!(project.read("one/stable-1.33.txt"), "v1.33.0");
}

#[test]
fn a_rollback_needs_only_the_inputs_of_what_is_no_longer_published() {
    let project = project();
    project.release(&[]).succeeds();
    let (old_build, old_lock) = (project.build(), project.read("release.lock"));
    project.write("bin/new", "new");
    project.write("manifests/app.yaml", pod("quay.io/app:2"));
    project.release(&["--update=edits"]).succeeds();

    project.write("release.lock", old_lock);
    project.release(&["--rollback"]).succeeds();
    assert_eq!(project.read("one/v1.32.3/build.txt"), old_build);

    fs_err::remove_dir_all(project.path(&format!("two/v1.32.3/{old_build}/files"))).unwrap();
    let said = project.release(&["--rollback"]).fails(2, &["new changed", "restore that input"]);
    assert!(!said.contains("--update"), "{said}");
}

#[test]
fn a_marker_is_read_once() {
    let (project, site) = (project(), Site::start());
    project.edit("v1.32.3", "1.32");
    let version = |arguments: &[&str]| {
        let mut command = project.release(arguments);
        result(command.env("KBAKE_KUBERNETES_URL", site.url("")), 0)["version"].clone()
    };
    site.put("/release/stable-1.32.txt", "v1.32.3\n");
    assert_eq!(version(&["--plan"]), "v1.32.3");
    site.put("/release/stable-1.32.txt", "v1.32.4\n");
    for arguments in [&[][..], &["--only=files"], &["--update=edits"], &["--update=packages"]] {
        assert_eq!(version(arguments), "v1.32.3");
    }
    assert_eq!(site.requests("stable").len(), 1);
    assert_eq!(version(&["--update=all"]), "v1.32.4");
}

#[test]
fn a_lock_that_is_newer_damaged_or_edited_is_not_followed() {
    let project = project();
    project.release(&["--plan"]).succeeds();
    let (build, lock) = (project.build(), project.read("release.lock"));
    for (bad, said) in [
        (lock.replacen("\"format\": 1", "\"format\": 2", 1), "upgrade kbake"),
        (lock.replace("\"version\": \"v1.32.3\"", "\"version\": \"v1.32.4\""), "has been edited"),
        (format!("<<<<<<< HEAD\n{lock}"), "is damaged"),
    ] {
        project.write("release.lock", bad);
        project.release(&[]).fails(2, &["release.lock", said]);
    }
    project.release(&["--plan", "--update=all"]).succeeds();
    project.write("release.lock", format!("\u{feff}{}", lock.replace('\n', "\r\n")));
    assert_eq!(result(&mut project.release(&[]), 0)["build"], build);
}

#[test]
fn the_temporary_folder_of_a_killed_release_goes_with_the_next() {
    let project =
        Project::new("kubernetes = 'v1.32.3'\n[[addons]]\npath = 'a'\n[upload]\ndestination = 'r'");
    Command::new("mkfifo").arg(project.path("a")).succeeds();
    fs_err::create_dir(project.path("tmp")).unwrap();
    let left = || project.path("tmp").read_dir().unwrap().count();
    kill_when(project.release(&[]).env("TMPDIR", project.path("tmp")), || left() > 0);

    fs_err::remove_file(project.path("a")).unwrap();
    project.write("a", pod("app"));
    project.release(&[]).env("TMPDIR", project.path("tmp")).succeeds();
    assert_eq!(left(), 0);
}

#[test]
fn thousands_of_files_are_planned_and_the_limit_is_stated() {
    let project = Project::new("kubernetes = 'v1.32.3'\n[upload]\ndestination = 'r'\npath = 'bin'");
    (0..20_001).for_each(|number| project.write(&format!("bin/{number}"), ""));
    project.release(&["--plan"]).fails(2, &["20001 files pass the limit of 20000"]);
    fs_err::remove_file(project.path("bin/0")).unwrap();
    project.release(&["--plan"]).succeeds();
}
