//! `--preload` with manifests and lists of images.

use serde_json::json;

use super::rig::tiny::Tiny;
use crate::support::Run;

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
