//! An image that would stay in the old registry fails the command.

use super::{POD, addons, folder_of, names};
use crate::support::Run;
use crate::transfers::rig::kbake;

#[test]
fn a_certain_image_fails_addons_and_mirror_until_it_is_allowed_or_kept() {
    for (line, text, prefix) in [
        ("hub: docker.io/istio", "docker.io/istio", "docker.io/istio"),
        (
            "b: {image: {registry: ghcr.io, repository: team/app}}",
            "ghcr.io/team/app",
            "ghcr.io/team",
        ),
        ("b: corp.example/team/plugin:3", "corp.example/team/plugin:3", "corp.example"),
    ] {
        let folder = folder_of(&[("a.yaml", &format!("{POD}{line}\n"))]);
        let run = |more: &str| addons(&folder, &format!("a.yaml --registry r.io {more}"));
        let said = [&*format!("a.yaml:5: left {text} alone"), "--allow", "would stay"];
        for output in ["", "--check", "--diff", "--list-images", "--in-place", "--output out"] {
            run(output).fails(1, &said);
        }
        assert_eq!((names(&folder), &*run("").exits(1).0), (vec!["a.yaml".into()], ""));
        let mut mirror = kbake("mirror");
        mirror
            .current_dir(&folder)
            .args(["a.yaml", "--registry=127.0.0.1:9", "--check"])
            .fails(1, &said);

        run(&format!("--strict --allow {text}")).succeeds();
        run(&format!("--strict --keep {prefix}")).succeeds();
    }
}

#[test]
fn a_doubtful_reference_fails_only_with_strict() {
    let folder = folder_of(&[("a.yaml", &format!("{POD}spec2: {{image: ami-0abc}}\n"))]);
    let run = |more: &str| addons(&folder, &format!("a.yaml --registry r.io {more}"));
    run("").fails(0, &["warning: a.yaml:5: left ami-0abc alone"]);
    run("--strict").fails(1, &["--strict allows no warning", "--allow ami-0abc"]);
    run("--strict --allow ami-0abc").succeeds();
    run("--strict --allow ami").exits(1);
}

#[test]
fn a_kustomization_fails_only_if_it_sets_images_that_kbake_cannot_see() {
    let folder = folder_of(&[
        ("in/base/kustomization.yaml", "resources: [pod.yaml]"),
        ("in/base/pod.yaml", POD),
        ("in/plain/kustomization.yaml", "resources: [../base]"),
        ("tagged/kustomization.yaml", "images: [{name: nginx, newTag: 1.27.4}]"),
    ]);
    addons(&folder, "in --registry r.io --strict").succeeds();
    addons(&folder, "in/plain --registry r.io")
        .fails(1, &["left ../base alone", "kubectl kustomize"]);
    addons(&folder, "tagged --registry r.io").fails(1, &["left nginx alone", "kubectl kustomize"]);
}

#[test]
fn a_list_of_images_never_takes_an_unread_tag_for_latest() {
    let folder =
        folder_of(&[("a.yaml", &format!("{POD}image: {{repository: ghcr.io/team/app}}\n"))]);
    let (list, errors) = addons(&folder, "a.yaml --list-images").exits(1);
    assert!(
        list == "quay.io/a/b:1\n" && errors.contains("ghcr.io/team/app has no tag"),
        "{errors}"
    );
    addons(&folder, "a.yaml --list-images --allow ghcr.io/team/app").succeeds();
}
