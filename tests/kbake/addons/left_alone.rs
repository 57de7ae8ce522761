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
fn an_aliased_image_is_written_out_and_its_anchor_stays() {
    let pod = |image: &str| {
        format!("containers:\n- name: &n redis\n  image: {image}\n- {{name: *n, image: {image}}}\n")
    };
    let folder = folder_of(&[("a.yaml", &pod("*n"))]);
    let moved = addons(&folder, "a.yaml --registry r.io:5000 --strict").succeeds();
    assert_eq!(moved, pod("r.io:5000/library/redis"));
    assert_eq!(addons(&folder, "a.yaml --list-images").succeeds(), "redis\n");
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
