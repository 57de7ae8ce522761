//! Kustomizations as inputs, built by the real kubectl.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use tempfile::TempDir;

use super::{addons, folder_of, images_in, names, read, with_tools};
use crate::support::{Run, tools, write};

const POD: &str = "apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  containers:
  - {name: web, image: 'nginx:1.25.0'}
  - {name: api, image: ghcr.io/team/api}
  - {name: job, image: worker}
  - {name: log, image: 'quay.io/a/log:1'}
";
const PROD: &str = "resources: [../base]
images:
- name: nginx # the front
  newTag: 1.27.4
- {name: ghcr.io/team/api, newName: ghcr.io/team/api, newTag: v2}
- {name: worker, newName: ghcr.io/team/worker, newTag: v3}
";
const MOVED: [&str; 4] =
    ["r.io/a/log:1", "r.io/library/nginx:1.27.4", "r.io/team/api:v2", "r.io/team/worker:v3"];

fn tree(prod: &str) -> TempDir {
    folder_of(&[
        ("in/base/kustomization.yaml", "resources: [pod.yaml]\n"),
        ("in/base/pod.yaml", POD),
        ("in/prod/kustomization.yaml", prod),
    ])
}

fn run(folder: &TempDir, arguments: &str) -> Command {
    let mut command = addons(folder, &format!("{arguments} --registry r.io --strict"));
    with_tools(&mut command, &["kubernetes"], folder.path());
    command
}

fn build(folder: &TempDir, path: &str) -> String {
    Command::new(tools().join("kubernetes/bin/kubectl"))
        .arg("kustomize")
        .arg(folder.path().join(path))
        .succeeds()
}

#[test]
fn an_overlay_is_built_and_a_tree_lists_only_what_its_overlays_give() {
    let folder = tree(PROD);
    assert_eq!(images_in(&run(&folder, "in/prod").succeeds()), MOVED);
    for path in ["in/prod", "in/prod/kustomization.yaml", "in"] {
        assert_eq!(
            run(&folder, &format!("{path} --list-images")).succeeds(),
            MOVED.join("\n") + "\n"
        );
    }
    run(&folder, "in/prod --output out").succeeds();
    assert_eq!(names(folder.path().join("out")), ["prod.yaml"]);
    run(&folder, "in/prod").env("PATH", "/nowhere").fails(2, &["needs `kustomize` or `kubectl`"]);
    // The files of a plain base tell all, so editing them needs no program.
    run(&folder, "in/base --diff").env("PATH", "/nowhere").succeeds();
}

#[test]
fn an_edited_tree_builds_to_the_same_tags_under_the_new_names() {
    let folder = tree(PROD);
    run(&folder, "in --output out").succeeds();
    assert_eq!(images_in(&build(&folder, "out/prod")), MOVED);
    run(&folder, "in --in-place").succeeds();
    assert_eq!(images_in(&build(&folder, "in/prod")), MOVED);
    assert!(
        read(&folder, "in/prod/kustomization.yaml")
            .contains("- name: r.io/library/nginx # the front\n  newTag")
    );
    run(&folder, "in --check").succeeds();
}

#[test]
fn the_images_of_a_base_that_is_not_edited_get_entries_in_any_style() {
    let untagged =
        ["r.io/a/log:1", "r.io/library/nginx:1.25.0", "r.io/library/worker", "r.io/team/api"];
    for (prod, expected) in [
        (PROD, MOVED),
        (&PROD.replace('\n', "\r\n"), MOVED),
        ("resources:\n  - ../base # shared", untagged),
        ("images:\nresources: [../base]\n", untagged),
        ("resources: [../base]\nimages: [{name: nginx, newTag: 1.25.0}]\n", untagged),
        ("{resources: [../base]}", untagged),
    ] {
        let folder = tree(prod);
        run(&folder, "in/prod --in-place").succeeds();
        assert_eq!(images_in(&build(&folder, "in/prod")), expected, "{prod}");
        assert_eq!(read(&folder, "in/base/pod.yaml"), POD);
        run(&folder, "in/prod --check").succeeds();
    }
}

#[test]
fn a_tree_that_would_build_to_something_else_is_left_as_it_is() {
    // The entry matches only one of the two spellings, which the move would make the same.
    let folder = tree(PROD);
    write(
        folder.path().join("in/base/pod.yaml"),
        format!("{POD}  - {{name: old, image: 'docker.io/library/nginx:1.20'}}\n"),
    );
    run(&folder, "in --in-place")
        .fails(1, &["in/prod would no longer build to r.io/library/nginx:1.20"]);
    assert_eq!(read(&folder, "in/prod/kustomization.yaml"), PROD);

    let folder = tree(&format!("{PROD}configMapGenerator: [{{name: a, envs: [settings]}}]\n"));
    write(folder.path().join("in/prod/settings"), "HELPER_IMAGE=quay.io/a/helper:1");
    run(&folder, "in --in-place").fails(1, &["left quay.io/a/helper:1 alone"]);
    assert_eq!(read(&folder, "in/base/pod.yaml"), POD);
}

#[test]
fn a_secret_from_an_env_file_stays_private() {
    let folder = tree("secretGenerator: [{name: a, envs: [db.env]}]");
    write(folder.path().join("in/prod/db.env"), "TOKEN=secret");
    run(&folder, "in/prod --output out").fails(0, &["makes a Secret from"]);
    assert_eq!(folder.path().join("out/prod.yaml").metadata().unwrap().mode() & 0o077, 0);
}

#[test]
fn a_base_is_not_edited_under_an_overlay_that_is_left_out() {
    let folder = tree(PROD);
    run(&folder, "in/base --in-place").fails(1, &["in/prod picks nginx", "name that overlay too"]);
    assert_eq!(read(&folder, "in/base/pod.yaml"), POD);
    run(&folder, "in").fails(2, &["no manifest until it is built"]);
    run(&folder, "in/base in/prod --in-place").succeeds();
    assert_eq!(images_in(&build(&folder, "in/prod")), MOVED);
}

#[test]
fn a_manifest_that_the_kustomization_does_not_read_is_listed_and_named() {
    let folder = tree(PROD);
    write(folder.path().join("in/prod/job.yaml"), "containers: [{image: 'quay.io/a/job:1'}]");
    assert_eq!(
        run(&folder, "in/prod --list-images").succeeds(),
        format!("r.io/a/job:1\n{}\n", MOVED.join("\n"))
    );
    run(&folder, "in/prod").fails(0, &["left out in/prod/job.yaml"]);
}
