//! `--preload` with manifests and lists of images.

use std::process::Command;

use serde_json::{Value, json};

use super::rig::tiny::Tiny;
use crate::support::{Run, tools};

const POD: &str = "kind: Pod\nspec:\n  containers:\n    - image: quay.io/team/app:{{ tag }}\n";

#[test]
fn manifests_and_lists_give_their_images_under_both_names() {
    let tiny = Tiny::new();
    tiny.write("addons/pod.yaml.j2", POD);
    tiny.write(
        "images.TXT",
        "\u{feff}# Tools\r\n\r\n  busybox:1  # a shell\r\nkept.example/db\r\n",
    );
    let files = ["--preload=addons", "--preload=images.TXT", "--set=tag=v2"];
    let sources = ["docker.io/library/busybox:1", "kept.example/db:latest", "quay.io/team/app:v2"];
    assert_eq!(tiny.plan(&files)["preload"], json!(sources));

    let rules = ["--registry=m.example/k8s", "--layout=flat", "--keep=kept.example"];
    let moved = ["m.example/k8s/busybox:1", "m.example/k8s/quay.io-team-app:v2"];
    let plan = tiny.plan(&[files, rules].concat());
    assert_eq!(plan["preload"], json!([&sources[..], &moved].concat()));
}

#[test]
fn a_chart_is_told_the_images_version_and_what_flux_pulls_is_not_preloaded() {
    let tiny = Tiny::new();
    tiny.write("chart/Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0}");
    tiny.write("chart/templates/pod.yaml", POD.replace("tag", ".Capabilities.KubeVersion.Version"));
    let source = "apiVersion: source.toolkit.fluxcd.io/v1\nkind: OCIRepository\nspec: {url: 'oci://ghcr.io/a/b', ref: {tag: v1}}";
    tiny.write("chart/templates/source.yaml", source);
    Command::new("tar").args(["czf", "app.tgz", "chart"]).current_dir(tiny.path()).succeeds();
    for chart in ["--preload=chart", "--preload=app.tgz"] {
        let plan = tiny.dry_run(&[chart]).env("PATH", tools().join("helm-4/bin")).succeeds();
        let plan: Value = serde_json::from_str(&plan).unwrap();
        let version = plan["kubernetes"].as_str().unwrap();
        assert_eq!(plan["preload"], json!([format!("quay.io/team/app:{version}")]));
    }
}

#[test]
fn a_wrong_list_or_a_registry_with_nothing_to_name_is_refused() {
    let tiny = Tiny::new();
    tiny.write("wrong.txt", "busybox:1\nnginx:1 redis:7\n");
    tiny.write("empty.txt", "# None yet\n");
    tiny.write("notes/README", "");
    for (argument, phrase) in [
        ("--preload=wrong.txt", "cannot read wrong.txt:2"),
        ("--preload=empty.txt", "empty.txt names no image"),
        ("--preload=notes", "notes holds no manifest"),
        ("--preload=absent.yaml", "check the path"),
        ("--set=tag=v2", "no template reads tag"),
        ("--registry=m.example", "use --registry-mirror"),
    ] {
        tiny.dry_run(&[argument]).fails(2, &[phrase]);
    }
}
