//! The built-in recipes, and those that users write.

use serde_json::Value;

use super::rig::archive::Signer;
use super::rig::tiny::Tiny;
use crate::support::{Run, kbake};

#[test]
fn the_distros_are_listed_with_their_status() {
    let distros: Value =
        serde_json::from_str(&kbake().args(["distros", "--json"]).succeeds()).unwrap();
    let names: Vec<_> = distros.as_array().unwrap().iter().map(|distro| &distro["name"]).collect();
    assert_eq!(names, ["trixie", "noble", "bookworm", "bullseye", "jessie", "wily"]);

    let table = kbake().arg("distros").succeeds();
    let jessie = table.lines().find(|line| line.starts_with("jessie")).unwrap();
    assert!(
        jessie.contains("ended 2020-06-30")
            && jessie.contains("not yet baked from its real archive")
    );
}

/// Each gets as far as asking for its own suite, so its recipe, keys and overlays are all there.
#[test]
fn every_built_in_recipe_is_whole() {
    let tiny = Tiny::new();
    tiny.write("old.tar.gz", super::rig::tiny::kubernetes("v1.11.10", &[]));
    let mirrors = [
        "debian",
        "debian-security",
        "debian-archive",
        "debian-archive-security",
        "ubuntu",
        "docker",
    ]
    .map(|name| format!("--mirror={name}={}", tiny.site.url("/empty")));
    let today = "kubernetes.tar.gz";
    for (distro, suite, release) in [
        ("trixie", "trixie", today),
        ("bookworm", "bookworm", today),
        ("bullseye", "bullseye", today),
        ("ubuntu", "noble", today),
        ("jessie", "jessie", "old.tar.gz"),
        ("wily", "wily", "old.tar.gz"),
    ] {
        let mut command = tiny.dry_run(&["--distro", distro, "--kubernetes", release]);
        command
            .args(&mirrors)
            .fails(1, &["cannot use the repository", &format!("/empty/dists/{suite}")]);
    }
}

#[test]
fn a_recipe_extends_another_from_its_own_folder() {
    let tiny = Tiny::with(super::rig::archive::Signer::new("never"), &["a 1", "a 2", "b 1"]);
    tiny.write(
        "site/base.toml",
        "extends = '../tiny.toml'\npackages = ['a', 'b']\noverlays = ['files']",
    );
    tiny.write("site/files/etc/issue", "");
    tiny.write("child.toml", "\u{feff}extends = 'site/base.toml'\r\npackages = ['a=1']\r\n[without]\r\npackages = ['b']\r\n");

    let plan = tiny.plan(&["--distro", "child.toml"]);
    assert_eq!(plan["distro"], "child");
    assert_eq!((&plan["packages"]["a"], plan["packages"].get("b")), (&"1".into(), None));
}

#[test]
fn a_wrong_recipe_is_refused_with_the_place_and_the_remedy() {
    let tiny = Tiny::new();
    tiny.dry_run(&["--distro", "bookwrom"]).fails(2, &["did you mean bookworm?"]);
    tiny.dry_run(&["--distro", "fedora"]).fails(2, &["one of trixie, "]);
    let cases: [(&str, &[&str]); 10] = [
        ("extends = 'trixie'\npakages = []", &["own.toml:2:1", "did you mean `packages`?"]),
        ("extends = 'trixie'\npackages = ['a b']", &["own.toml:2:", "not one package"]),
        ("extends = 'trixi'", &["did you mean trixie?"]),
        ("extends = './own.toml'", &["extends itself"]),
        ("format = 2\nnew = true", &["only format 1"]),
        ("packages = []", &["it has no `", "extends"]),
        (
            "extends = 'trixie'\nwithout.packages = ['vim']",
            &["names vim, which the base does not have"],
        ),
        ("extends = 'trixie'\nkernel_arguments = ['a; reboot']", &["\"a; reboot\" is not allowed"]),
        (
            "extends = 'trixie'\nrepositories.x.url = 'http://x.example'",
            &["repository x", "no key"],
        ),
        (
            "extends = 'trixie'\nrepositories.x = { url = 'http://me:s3cret@x.example', oops }",
            &["own.toml:2:"],
        ),
    ];
    for (recipe, phrases) in cases {
        tiny.write("own.toml", recipe);
        assert!(!tiny.dry_run(&["--distro", "own.toml"]).fails(2, phrases).contains("s3cret"));
    }
}

#[test]
fn a_table_under_when_applies_only_when_it_is_asked_for() {
    let tiny = Tiny::with(Signer::new("never"), &["guard 1"]);
    tiny.dry_run(&["--harden"]).fails(2, &["it has nothing for hardening", "[when]"]);
    tiny.dry_run(&["--arch=arm64"]).fails(2, &["it has nothing for arm64"]);
    tiny.recipe("[when.harden.when.amd64]\npackages = ['guard']");
    assert!(tiny.plan(&[])["packages"]["guard"].is_null());
    assert_eq!(tiny.plan(&["--harden"])["packages"]["guard"], "1");
    tiny.recipe("[when.hardened]");
    tiny.dry_run(&[]).fails(2, &["did you mean `harden`?"]);
}

#[test]
fn each_provider_adds_its_own_table_and_one_that_the_recipe_lacks_is_refused() {
    let tiny = Tiny::with(Signer::new("never"), &["cli 1", "firmware 1"]);
    tiny.recipe("[when]\naws.packages = ['cli']\nmetal.packages = ['firmware']");
    let added = |flags: &[&str]| {
        let plan = tiny.plan(flags);
        ["cli", "firmware"].map(|package| plan["packages"].get(package).is_some())
    };
    assert_eq!(added(&[]), [false, false]);
    assert_eq!(added(&["--provider=AWS"]), [true, false]);
    assert_eq!(added(&["--provider=metal,aws", "--provider=metal"]), [true, true]);

    tiny.dry_run(&["--provider=aws,vsphere"]).fails(2, &["nothing for the provider vsphere"]);
    tiny.dry_run(&["--provider=azure"]).fails(2, &["aws, vsphere, proxmox, metal"]);
    for (distro, provider) in [("noble", "aws"), ("bullseye", "vsphere"), ("jessie", "metal")] {
        tiny.dry_run(&["--distro", distro, "--provider", provider])
            .fails(2, &[&format!("nothing for the provider {provider}"), "trixie and bookworm"]);
    }
}

#[test]
fn a_recipe_may_remove_a_package_that_a_provider_removes_too() {
    let tiny = Tiny::with(Signer::new("never"), &["small 1"]);
    let base =
        "extends = 'tiny.toml'\npackages = ['small']\nwhen.metal.without.packages = ['small']";
    tiny.write("base.toml", base);
    tiny.write("own.toml", "extends = 'base.toml'\nwithout.packages = ['small']");
    assert!(
        tiny.plan(&["--distro", "own.toml", "--provider=metal"])["packages"]["small"].is_null()
    );
}
