//! Each way to install gives a kbake that bakes, away from the checkout.
//!
//! All build with the `dev` profile, and for amd64 in the tests' own build folder, so that no dependency
//! is compiled again. Each has its own target folder, or it would replace the kbake under test.

use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::images::bakes::arm64_node::{BAKE, FOLDER, NODE};
use crate::images::bakes::turn;
use crate::images::rig::disk::Baked;
use crate::images::rig::guest::{Guest, SERVERS};
use crate::images::rig::site::Site;
use crate::images::rig::{debian, real_kubernetes, shell};
use crate::support::{Run, folder, isolate, kbake, scratch, tools};

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
const VERSION: &str = env!("CARGO_PKG_VERSION");

fn build_folder() -> &'static Path {
    scratch().parent().unwrap()
}

/// `program` in the checkout, where it will start cargo.
fn builder(program: &str, work: &Path) -> Command {
    let mut command = Command::new(program);
    // Some build scripts run again if they see the variables that cargo has set for this test.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].iter().any(|it| text.starts_with(it)) {
            command.env_remove(name);
        }
    }
    command.current_dir(CHECKOUT).env("CARGO_TARGET_DIR", work.join("target"));
    command.env("CARGO_BUILD_BUILD_DIR", build_folder());
    command
}

fn install(source: &[&str], work: &Path) {
    let mut cargo = builder("cargo", work);
    cargo.args(["install", "--locked", "--debug"]).args(source).arg("--root").arg(work).succeeds();
}

/// Bakes with `work/bin/kbake`. Where the tests may mount, the checkout's data is hidden from it.
fn assert_bakes(work: &Path) {
    let elsewhere = tempfile::tempdir().unwrap();
    let mut command = Command::new(work.join("bin/kbake"));
    if rustix::process::geteuid().is_root() {
        let program = std::mem::replace(&mut command, Command::new("unshare"));
        let script = r#"mount -t tmpfs none "$0/overlays"; exec "$@""#;
        command.args(["--mount", "sh", "-ec", script, CHECKOUT]).arg(program.get_program());
    }
    isolate(&mut command).current_dir(&elsewhere).args(["image", "--kubernetes"]);
    command.arg(real_kubernetes()).arg("--output").arg(work.join("out")).succeeds();

    let baked = Baked::open(&work.join("out"));
    assert_eq!(baked.image.kubernetes.version, "v1.32.3");
    assert!(baked.read("/etc/motd").contains("1.32.3"));
}

#[test]
#[ignore = "test-full"]
fn cargo_installs_from_the_checkout() {
    let (_turn, work) = (turn(), folder());
    install(&["--path", "."], work.path());
    assert_bakes(work.path());
}

#[test]
#[ignore = "test-full"]
fn cargo_installs_from_a_git_url() {
    let (_turn, work) = (turn(), folder());
    // The checkout as it is now, committed or not. The same files give the same URL and commit.
    let repository = scratch().join("kbake.git");
    let snapshot = r#"
        rm -rf "$GIT_DIR"; git init --quiet --initial-branch=main; git add --all
        git -c user.name=test -c user.email=test@example.com commit --quiet --message=Snapshot"#;
    let mut git = Command::new("sh");
    git.args(["-ec", snapshot]).current_dir(CHECKOUT);
    git.env("GIT_DIR", &repository).env("GIT_WORK_TREE", CHECKOUT);
    git.env("GIT_CONFIG_GLOBAL", "/dev/null").env_remove("GIT_INDEX_FILE");
    git.envs(["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"].map(|it| (it, "2025-01-01T00:00:00Z")));
    git.succeeds();

    let url = url::Url::from_file_path(&repository).unwrap();
    install(&["--git", url.as_str(), "kbake"], work.path());
    assert_bakes(work.path());
}

#[test]
#[ignore = "test-full"]
fn the_tarball_is_reproducible_and_its_kbake_is_static() {
    let (_turn, work) = (turn(), folder());
    let path = work.path();
    for (name, umask, zone) in [("first", "022", "UTC0"), ("second", "077", "JST-9")] {
        let mut dist = builder("sh", path);
        dist.args(["-c", r#"umask "$0"; exec scripts/dist "$1""#, umask]).arg(path.join(name));
        dist.env("PROFILE", "dev").env("TZ", zone).succeeds();
    }
    shell(
        path,
        "cmp first/*.tar.gz second/*.tar.gz; (cd first; sha256sum -c ./*.sha256)
         tar -xf first/*.tar.gz --strip-components=1; cd share
         ls man/man1/kbake{,-image}.1 doc/kbake/{LICENSE,README.md,docs/install.md} kbake/helm-plugin/plugin.yaml
         ls bash-completion/completions/kbake zsh/site-functions/_kbake fish/*/kbake.fish",
    );
    // Run it in an empty root folder, where it could load no shared library.
    let alone = shell(path, "unshare --map-root-user --root=bin /kbake --version");
    assert_eq!(alone, format!("kbake {VERSION}\n"));
    assert_bakes(path);
}

#[test]
#[ignore = "test-full"]
fn the_tarball_for_arm64_bakes_the_same_bytes_on_such_a_host() {
    let (_turn, work) = (turn(), folder());
    let mut dist = builder("scripts/dist", work.path());
    dist.arg(work.path()).env("ARCH", "arm64").env("PROFILE", "dev");
    // Use another build folder, since a cross build would replace what the tests' own build has
    // cached.
    dist.env("RUSTC", tools().join("arm64-rust/rustc"));
    dist.env("CARGO_BUILD_BUILD_DIR", scratch().join("arm64-build")).succeeds();
    let name = format!("kbake-{VERSION}-aarch64-linux");
    shell(work.path(), &format!("tar -xf {name}.tar.gz --strip-components=2 {name}/bin/kbake"));

    let (mut host, mirror) = (Guest::new(&NODE), Site::start());
    debian::serve_pool(&mirror);
    shell(host.path(), "truncate -s 2G result.tar");
    let options = host.seeded(json!({})) + " -drive if=virtio,format=raw,file=result.tar";
    host.boot(&options, &[(80, mirror.port)]);
    host.copy_in(work.path(), "kbake");
    host.copy_in(&FOLDER, "old.toml site images.tar kubernetes node/kbake.lock");
    host.run(&format!(
        "./kbake {BAKE} --lock=node/kbake.lock --output=native \
            --mirror=http://{SERVERS}/debian --mirror=debian-security=http://{SERVERS}/debian-security
         tar -cf /dev/vdc native; sync /dev/vdc"
    ));
    shell(&FOLDER, &format!("tar -xf '{}/result.tar'", host.path().display()));

    let diff = kbake().current_dir(&*FOLDER).args(["diff", "node", "native"]).output().unwrap();
    let native = Baked::open(&FOLDER.join("native")).image;
    assert_eq!(native, NODE.image, "{}", String::from_utf8_lossy(&diff.stdout));
}

#[test]
fn a_tarball_for_a_machine_that_kbake_does_not_know_is_refused() {
    builder("scripts/dist", folder().path()).env("ARCH", "s390x").fails(2, &["amd64 or arm64"]);
}

#[test]
#[ignore = "test-full"]
fn every_crate_is_packaged_with_its_licence_and_builds() {
    let (_turn, work) = (turn(), folder());
    // Cargo assumes that a packaged version never changes, and would reuse an earlier run's build
    // of it.
    shell(
        build_folder(),
        r#"rm -rf "${CARGO_HOME:-$HOME/.cargo}"/registry/{src,cache}/-*/kbake-*
           for list in $(grep -l '/registry/src/-[^/]*/kbake-' debug/deps/kbake_*.d); do
               rm -f "debug/deps/lib$(basename "$list" .d)".{rlib,rmeta}
           done"#,
    );
    let mut cargo = builder("cargo", work.path());
    cargo.args(["package", "--workspace", "--locked", "--allow-dirty"]);
    // Pass the profile's settings again, since a packaged crate lacks those of the workspace.
    cargo.args(["--config", r#"profile.dev.package."*".debug=false"#]).succeeds();

    for name in ["", "-bake", "-common", "-manifests", "-overlays", "-release"] {
        let name = format!("kbake{name}-{VERSION}");
        let licence = format!("tar -xOf target/package/{name}.crate {name}/LICENSE");
        assert!(shell(work.path(), &licence).contains("Apache License"), "{name}");
    }
}
