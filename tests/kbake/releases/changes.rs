//! What a release says has changed.

use serde_json::json;

use super::{Project, list, result, text};
use crate::images::rig::archive;
use crate::images::rig::tiny::{INDEX, SUITE, Tiny};
use crate::support::{Run, saved_on_windows};
use crate::transfers::rig::kbake;

const FILES: &str =
    "kubernetes = 'v1.32.3'\n[upload]\ndestination = 'r'\npath = 'bin'\nmarker = 'stable.txt'";

#[test]
fn a_dry_run_lists_the_packages_of_a_security_rebuild_and_leaves_the_lock() {
    let tiny = Tiny::new();
    let project = super::plans::project(
        &tiny,
        "kubernetes = 'kubernetes.tar.gz'\n[[image]]\ndistro = 'tiny.toml'",
    );
    project.release(&["--dry-run"]).succeeds();
    let (lock, rebuild) =
        (project.read("release.lock"), || project.release(&["--update=packages", "--dry-run"]));
    rebuild().succeeds();

    let lines = ["base 2.7.1; Essential: yes", "containerd 1.7.24~ds1-6"];
    let debs = lines.map(|line| archive::deb(line, &[("key", &tiny.signer.fingerprint)]));
    let index = (INDEX, archive::pool(&tiny.site, "/debian", &debs));
    tiny.sign(&archive::release(&tiny.site, SUITE, "Codename: tiny\n", index), "");
    let expected =
        json!([{ "job": "image-tiny-v1.32.3", "name": "base", "before": "1", "after": "2.7.1" }]);
    assert_eq!(result(&mut rebuild(), 1)["changes"]["packages"], expected);
    assert!(rebuild().exits(1).0.contains("image-tiny-v1.32.3  base     1       2.7.1"));
    assert_eq!(project.read("release.lock"), lock);

    project.write("old", lock);
    project.release(&["--update=packages", "--plan"]).succeeds();
    let mut diff = kbake("diff");
    diff.arg(project.path("old")).arg(project.path("release.lock"));
    assert_eq!(result(&mut diff, 1)["packages"], expected);

    project.edit("[[image]]", "[[image]]\nname = 'other'");
    let renamed = project.release(&["--update=edits", "--dry-run"]).exits(1).0;
    let rows = Vec::from_iter(
        renamed.lines().filter(|it| it.contains("the job")).map(|it| it.replace(' ', "")),
    );
    assert_eq!(rows, ["image-other-v1.32.3thejob-present", "image-tiny-v1.32.3thejobpresent-"]);
}

#[test]
fn the_record_lists_what_differs_from_the_build_that_was_published_before() {
    let project = Project::new(FILES);
    let record = || project.json("out/release/release.json");
    project.write("bin/tool", "1");
    project.release(&[]).succeeds();
    assert!(record()["changes"].is_null());
    assert!(project.release(&["--plan"]).succeeds().contains("files   nothing: it is done"));
    let first = project.build();

    // A build that was planned but never published does not count as the previous one.
    project.write("bin/tool", "2");
    project.release(&["--update=edits", "--plan"]).succeeds();
    project.write("bin/other", "");
    project.release(&["--update=edits"]).fails(0, &[&format!("Changed since {first}"), "tool"]);
    let changed = record();
    let names = list(&changed["changes"]["inputs"]).map(|it| text(&it["name"]));
    assert_eq!(
        (Vec::from_iter(names), text(&changed["changes"]["since"])),
        (vec!["other", "tool"], &*first)
    );
    assert!(
        project
            .read("out/release/release.md")
            .contains(&format!("## Changed inputs since {first}"))
    );
    project.release(&[]).succeeds();
    assert_eq!(record(), changed);

    let second = project.build();
    project.edit("v1.32.3", "v1.32.4");
    project.release(&["--update=edits"]).succeeds();
    assert_eq!(record()["previous"], format!("v1.32.3/{second}"));
}

#[test]
fn pointers_that_were_saved_on_windows_lead_to_the_previous_build_and_are_moved() {
    for spelling in 0..2 {
        let project = Project::new(FILES);
        let retype =
            |name: &str, line: &str| project.write(name, &saved_on_windows(line)[spelling]);
        let previous = || project.json("out/release/release.json")["previous"].clone();
        project.write("bin/tool", "1");
        project.release(&[]).succeeds();

        let first = project.build();
        retype("r/v1.32.3/build.txt", &first);
        project.write("bin/tool", "2");
        project.release(&["--update=edits"]).succeeds();
        assert_eq!(previous(), format!("v1.32.3/{first}"));

        let second = project.build();
        retype("r/stable.txt", "v1.32.3");
        project.edit("v1.32.3", "v1.32.4");
        project.release(&["--update=edits"]).succeeds();
        assert_eq!(previous(), format!("v1.32.3/{second}"));
        assert_eq!(project.read("r/stable.txt"), "v1.32.4");
    }
}
