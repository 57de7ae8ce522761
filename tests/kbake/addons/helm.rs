//! kbake with the real Helm 3 and Helm 4, by the commands of the manual.

use std::process::Command;

use tempfile::TempDir;

use super::{folder_of, images_in};
use crate::support::{Run, isolate, kbake, tools};

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");

/// A folder with a chart of one pod and one hook.
fn chart(argument: &str) -> TempDir {
    let pod = |metadata: &str, image: &str| {
        format!(
            "apiVersion: v1\nkind: Pod\nmetadata: {metadata}\nspec:\n  containers:\n  - image: {image}\n    args: ['{argument}']\n"
        )
    };
    folder_of(&[
        ("chart/Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0}"),
        ("chart/templates/pod.yaml", &pod("{name: app}", "quay.io/a/app:1")),
        (
            "chart/templates/hook.yaml",
            &pod("{name: hook, annotations: {helm.sh/hook: pre-install}}", "quay.io/a/hook:1"),
        ),
    ])
}

/// The manual's commands under `heading`, with `helm template` in place of `helm install`.
fn as_documented(heading: &str, helm: &str, folder: &TempDir) -> Command {
    let page = fs_err::read_to_string(format!("{CHECKOUT}/docs/helm.md")).unwrap();
    let section = page.split_once(heading).unwrap().1;
    let script = section.split("```").nth(1).unwrap().strip_prefix("sh").unwrap();
    let script = script.replace("helm install", "helm template");
    let script = script.replace("/usr/local/share/kbake", r#""$0""#);

    let programs = [
        tools().join(helm).join("bin"),
        std::path::Path::new(kbake().get_program()).with_file_name(""),
    ];
    let mut shell = Command::new("/bin/sh");
    shell.args(["-ec", &script, CHECKOUT]).current_dir(folder).env_clear();
    isolate(&mut shell)
        .env("HOME", folder.path())
        .env("PATH", std::env::join_paths(programs).unwrap());
    shell
}

#[test]
fn both_have_the_images_of_hooks_moved_too() {
    for (heading, helm) in [("## Helm 3", "helm-3"), ("## Helm 4", "helm-4")] {
        let rendered = as_documented(heading, helm, &chart("-v")).succeeds();
        assert_eq!(images_in(&rendered), ["registry.example/a/app:1", "registry.example/a/hook:1"]);
        assert!(rendered.contains("helm.sh/hook: pre-install"), "{rendered}");
    }
}

#[test]
fn both_fail_on_a_warning_and_show_it() {
    for (heading, helm) in [("## Helm 3", "helm-3"), ("## Helm 4", "helm-4")] {
        let folder = chart("--plugin=corp.example/a:b");
        as_documented(heading, helm, &folder).fails(1, &["left corp.example/a:b alone"]);
    }
}
