//! `kbake mirror` between registries over a good network.

use kbake_common::oci::{self, Index, Layout};

use super::{mirror, states};
use crate::support::{Run, folder, write};
use crate::transfers::rig::images::image;
use crate::transfers::rig::proxy::{Action, Proxy};
use crate::transfers::rig::registry::{Registry, crane};
use crate::transfers::rig::{MIB, kbake};

#[test]
fn rewritten_manifests_really_pull() {
    let (from, to, work) = (Registry::start(), Registry::start(), folder());
    let base = (1, 2 * MIB);
    let mut digests = [
        from.seed("team/app:1", &[base, (2, 100)]),
        from.seed_index("multi:2", base),
        from.seed("pinned:3", &[base, (3, 100)]),
    ];
    let pinned = format!("pinned:3@{}", digests[2]);
    let containers = ["team/app:1", "multi:2", &pinned].map(|name| from.image(name));
    let containers = containers.map(|image| format!("  - name: c\n    image: {image}\n")).concat();
    write(
        work.path().join("pod.yaml"),
        format!("apiVersion: v1\nkind: Pod\nspec:\n  containers:\n{containers}"),
    );
    digests.sort();

    for layout in ["path", "host", "flat"] {
        let proxy = Proxy::watching(&to.host);
        let run = |subcommand, extra| {
            let mut command = kbake(subcommand);
            command.arg(work.path()).args(["--layout", layout, extra, "--registry"]);
            command.arg(format!("{}/{layout}", proxy.host)).succeeds()
        };
        assert_eq!(states(&run("mirror", "--json"), "images"), ["copied"; 3]);
        assert_eq!(proxy.requests(|request| request.size() > MIB).len(), 1, "the base went twice");

        let names = run("addons", "--list-images");
        let names = names.lines().map(|name| name.split_once('/').unwrap().1);
        let mut pulled = Vec::from_iter(names.map(|name| to.verified_digest(name)));
        pulled.sort();
        assert_eq!(pulled, digests);

        let sent = proxy.moved()[0];
        assert_eq!(states(&run("mirror", "--json"), "images"), ["present"; 3]);
        assert_eq!(proxy.moved()[0], sent);
    }
    assert!(to.has("path/pinned:3"), "a pinned image with no tag could be cleared out");
}

#[test]
fn check_reports_and_changes_nothing() {
    let (from, to) = (Registry::start(), Registry::start());
    let names = ["app-a:1", "app-b:1", "app-c:1"];
    from.seed("app-b:1", &[(2, 100)]);
    let digests = names.map(|name| from.seed(name, &[(1, 100)]));
    to.seed("app-a:1", &[(1, 100)]);
    to.seed("app-b:1", &[(2, 100)]);
    let proxy = Proxy::watching(&to.host);
    let run = |flags: &[&str], code| {
        states(
            &mirror(&from.host, &names, &proxy.host).arg("--json").args(flags).exits(code).0,
            "images",
        )
    };

    assert_eq!(run(&["--check"], 1), ["present", "outdated", "missing"]);
    assert_eq!(run(&["--dry-run"], 0), ["present", "outdated", "missing"]);
    assert_eq!(proxy.count("PUT", "") + proxy.count("POST", ""), 0);
    assert_eq!(run(&[], 0), ["present", "updated", "copied"]);
    assert_eq!(run(&["--check"], 0), ["present"; 3]);
    assert_eq!(names.map(|name| to.verified_digest(name)), digests);
}

#[test]
fn an_image_that_fails_does_not_stop_the_others() {
    let (from, to) = (Registry::start(), Registry::start());
    let digest = from.seed("good:1", &[(1, 100)]);
    let proxy = Proxy::start(&from.host, |request| match request.is("GET", "/old/manifests/") {
        true => Action::Reply(200, Vec::new(), r#"{"schemaVersion":1,"fsLayers":[]}"#.into()),
        false => Action::Pass,
    });
    let mut command = mirror(&proxy.host, &["absent:1", "good:1", "old:1"], &to.host);
    let (result, errors) = command.arg("--json").exits(1);

    assert_eq!(states(&result, "images"), ["failed", "copied", "failed"]);
    for phrase in ["absent:1", "manifest unknown", "schema 1", "1 copied, 2 failed"] {
        assert!(errors.contains(phrase), "{errors}");
    }
    assert_eq!(proxy.count("GET", "/absent/"), 1);
    assert_eq!(to.verified_digest("good:1"), digest);
}

#[test]
fn two_images_never_share_a_name() {
    let (first, second, to) = (Registry::start(), Registry::start(), Registry::start());
    for (seed, registry) in [(1, &first), (2, &second)] {
        registry.seed("differs:1", &[(seed, 100)]);
        registry.seed("same:1", &[(3, 100)]);
    }
    let mut command = mirror(&first.host, &["differs:1", "same:1"], &to.host);
    command.args(["--image", &second.image("differs:1"), "--image", &second.image("same:1")]);
    command.fails(1, &["also maps to", "--layout host"]);
    assert!(to.has("same:1") && !to.has("differs:1"));
}

#[test]
fn within_one_registry_blobs_are_mounted_or_else_sent() {
    let registry = Registry::start();
    let digest = registry.seed("app:1", &[(1, 2 * MIB)]);
    for (prefix, mounts) in [("mounted", Action::Pass), ("sent", Action::status(403))] {
        let proxy = Proxy::scripted(&registry.host, |it| it.is("POST", "mount="), vec![mounts; 9]);
        mirror(&proxy.host, &["app:1"], &format!("{}/{prefix}", proxy.host)).succeeds();
        assert_eq!(proxy.moved()[0] > MIB, prefix == "sent");
        assert_eq!(registry.verified_digest(&format!("{prefix}/app:1")), digest);
    }
}

#[test]
fn dockers_own_media_types_are_kept() {
    let (from, to, work) = (Registry::start(), Registry::start(), folder());
    let layer = work.path().join("layer.tar");
    write(&layer, [0; 1024]);
    let (image, list) = (from.image("app:one"), from.image("app:all"));
    crane().args(["append", "--new_tag", &image, "--new_layer"]).arg(layer).succeeds();
    crane().args(["index", "append", "--docker-empty-base", "-m", &image, "-t", &list]).succeeds();

    mirror(&from.host, &["app:all"], &to.host).succeeds();
    let manifest = crane().args(["manifest", &to.image("app:all")]).succeeds();
    assert!(manifest.contains("vnd.docker.distribution.manifest.list"), "{manifest}");
    assert_eq!(manifest, crane().args(["manifest", &list]).succeeds());
}

#[test]
fn a_dry_run_and_a_rerun_spend_no_pull() {
    let (from, to) = (Registry::start(), Registry::start());
    from.seed_index("app:1", (1, 100));
    let hub = Proxy::watching(&from.host);
    mirror(&hub.host, &["app:1"], &to.host).arg("--dry-run").fails(0, &["1 missing"]);
    mirror(&from.host, &["app:1"], &to.host).succeeds();
    for flag in ["--check", "--json"] {
        mirror(&hub.host, &["app:1"], &to.host).arg(flag).fails(0, &["1 present"]);
    }
    assert_eq!(hub.count("GET", "/manifests/"), 0);
    assert!(hub.count("HEAD", ".sig") > 0, "signatures were not looked for");
}

#[test]
fn indexes_that_multiply_are_refused() {
    let (to, archive) = (Registry::start(), folder());
    let layout = Layout::create(archive.path()).unwrap();
    let index = |child, _| layout.add_json(oci::INDEX, &Index::new(vec![child; 60])).unwrap();
    let root = (0..4).fold(image(&layout, "amd64", &[(1, 100)]), index);
    layout.set_name(&"r.test/app:1".parse().unwrap(), &root).unwrap();
    let mut command = mirror("r.test", &["app:1"], &to.host);
    command.arg("--from-archive").arg(archive.path()).fails(1, &["limit of 1000 manifests"]);
}

#[test]
fn a_list_of_images_is_mirrored_however_it_was_saved() {
    let (from, to, work) = (Registry::start(), Registry::start(), folder());
    let digest = from.seed("tool:1", &[(1, 100)]);
    let list = format!("\u{feff}# Tools\r\n\r\n{}  # a shell\r\n", from.image("tool:1"));
    let mut command = kbake("mirror");
    command.arg(write(work.path().join("images.txt"), list)).args([
        "--json",
        "--registry",
        &to.host,
    ]);
    assert_eq!(states(&command.succeeds(), "images"), ["copied"]);
    assert_eq!(to.verified_digest("tool:1"), digest);
}
