//! `kbake mirror` replaces only its own copies, and finds the images of manifests that have moved.

use super::{mirror, states};
use crate::support::{Run, folder, write};
use crate::transfers::release::release;
use crate::transfers::rig::kbake;
use crate::transfers::rig::proxy::{Action, Proxy};
use crate::transfers::rig::registry::Registry;

#[test]
fn someone_elses_tag_is_replaced_only_with_force() {
    let (from, to) = (Registry::start(), Registry::start());
    let theirs = [to.seed("app:1", &[(1, 100)]), to.seed_index("multi:1", (1, 100))];
    let ours = [from.seed("app:1", &[(2, 100)]), from.seed_index("multi:1", (2, 100))];
    let names = ["app:1", "multi:1"];
    for flag in ["--dry-run", "--json"] {
        mirror(&from.host, &names, &to.host)
            .arg(flag)
            .fails(1, &["someone else's", "--force", "2 failed"]);
    }
    assert_eq!(names.map(|name| to.verified_digest(name)), theirs);
    mirror(&from.host, &names, &to.host).arg("--force").succeeds();
    assert_eq!(names.map(|name| to.verified_digest(name)), ours);
}

#[test]
fn a_tag_that_moved_upstream_is_followed_also_for_one_platform_and_through_an_archive() {
    let (from, to, archive) = (Registry::start(), Registry::start(), folder());
    for (seed, state) in [(1, "copied"), (2, "updated")] {
        let digest = from.seed_index("app:1", (seed, 100));
        let mut pack = kbake("mirror");
        pack.args(["--image", &from.image("app:1"), "--to-archive"]).arg(archive.path()).succeeds();
        for (path, flags) in [
            ("direct", &[][..]),
            ("narrow", &["--platform=linux/amd64"]),
            ("carried", &["--from-archive", archive.path().to_str().unwrap()]),
        ] {
            let result = mirror(&from.host, &["app:1"], &to.image(path))
                .args(flags)
                .arg("--json")
                .succeeds();
            assert_eq!(states(&result, "images"), [state], "{path}");
            assert_eq!(to.verified_digest(&format!("{path}/app:1")) == digest, path != "narrow");
        }
    }
}

#[test]
fn the_output_of_addons_is_mirrored_and_a_moved_reference_is_looked_for() {
    let (from, to, work) = (Registry::start(), Registry::start(), folder());
    let digests = [from.seed("coredns:1", &[(1, 100)]), from.seed("fluentd:1", &[(2, 100)])];
    let run = |subcommand, arguments: &[&str]| {
        let mut command = kbake(subcommand);
        command.current_dir(&work).args(["--registry", &to.image("k8s"), "--json"]).args(arguments);
        command
    };
    let images = [("dns", "coredns:1"), ("logging", "fluentd:1")];
    let values =
        images.map(|(addon, name)| format!("--set=pillar.{addon}_image={}", from.image(name)));
    run("addons", &["--output=addons"]).args(values).succeeds();
    // A copy of one manifest, which has no record of where its image came from.
    write(
        work.path().join("copy/dns.yaml"),
        fs_err::read(work.path().join("addons/dns.yaml")).unwrap(),
    );

    assert_eq!(states(&run("mirror", &["addons", "--check"]).exits(1).0, "images"), ["missing"; 2]);
    assert_eq!(states(&run("mirror", &["copy", "--check"]).exits(1).0, "images"), ["missing"]);
    run("mirror", &["copy"]).fails(1, &["the registry lacks it"]);

    assert_eq!(states(&run("mirror", &["addons"]).succeeds(), "images"), ["copied"; 2]);
    assert_eq!(["k8s/coredns:1", "k8s/fluentd:1"].map(|name| to.verified_digest(name)), digests);
    assert_eq!(states(&run("mirror", &["copy", "--check"]).succeeds(), "images"), ["present"]);
}

#[test]
fn images_that_a_manifest_does_not_spell_out_must_be_named() {
    let (from, to, work) = (Registry::start(), Registry::start(), folder());
    from.seed("team/app:latest", &[(1, 100)]);
    let digest = from.seed("team/app:2", &[(2, 100)]);
    for text in ["image: {repository: HOST/team/app}", "hub: HOST/team"] {
        let path = write(work.path().join("values.yaml"), text.replace("HOST", &from.host));
        let mut command = kbake("mirror");
        command.arg(path).arg(format!("--map={}={}", from.host, to.host));
        command.fails(1, &["values.yaml:1:", "cannot tell which images", "--image"]);
        command.args(["--image", &from.image("team/app:2")]).succeeds();
    }
    assert!(to.verified_digest("team/app:2") == digest && !to.has("team/app:latest"));
}

#[test]
fn an_immutable_tag_whose_reply_was_lost_counts_as_written() {
    let (from, to) = (Registry::start(), Registry::start());
    let digest = from.seed("app:1", &[(1, 100)]);
    let script = vec![Action::LoseReply, Action::status(400)];
    let proxy = Proxy::scripted(&to.host, |request| request.is("PUT", "/manifests/"), script);
    mirror(&from.host, &["app:1"], &proxy.host).succeeds();
    assert_eq!(to.verified_digest("app:1"), digest);
}

#[test]
fn a_release_replaces_no_foreign_tag_and_looks_for_moved_references() {
    let (from, to, project) = (Registry::start(), Registry::start(), folder());
    let (ours, theirs) = (from.seed("app:1", &[(1, 100)]), to.seed("app:1", &[(2, 100)]));
    let pod = format!(
        "containers: [{{image: '{}'}}, {{image: '{}'}}]",
        from.image("app:1"),
        to.image("own:1")
    );
    write(project.path().join("pod.yaml"), pod);
    let tables = format!("[[addons]]\npath = 'pod.yaml'\nregistry = '{}'\n[upload]", to.host);

    release(project.path(), &tables).fails(1, &["someone else's", "--force"]);
    assert_eq!(to.verified_digest("app:1"), theirs);
    release(project.path(), &tables).arg("--force").fails(1, &["own:1", "the registry lacks it"]);
    to.seed("own:1", &[(3, 100)]);
    release(project.path(), &tables).succeeds();
    assert_eq!(to.verified_digest("app:1"), ours);
}
