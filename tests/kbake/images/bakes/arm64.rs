//! Images for arm64, baked on amd64 from Debian's real packages.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::turn;
use crate::images::rig::disk::Baked;
use crate::images::rig::{arm64, folder, real_kubernetes, write};
use crate::support::{Run, kbake, result};
use crate::transfers::rig::registry::{Registry, crane};

fn bake(work: &Path) -> Command {
    let mut command = kbake();
    command
        .current_dir(work)
        .args(["image", "--no-source", "--kubernetes"])
        .arg(arm64::release(work));
    command
}

fn hosts_emulators() -> Vec<String> {
    let entries = fs_err::read_dir("/proc/sys/fs/binfmt_misc").into_iter().flatten();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn a_release_is_asked_for_its_version_under_emulation_and_must_be_for_the_architecture() {
    let (_turn, work, before) = (turn(), folder(), hosts_emulators());
    let plan = result(bake(work.path()).args(["--arch=aarch64", "--dry-run"]), 0);
    assert_eq!(plan["output"], "out/trixie-v1.32.3-arm64");
    let has = |package| !plan["packages"][package].is_null();
    assert!(has("linux-image-cloud-arm64") && has("grub-efi-arm64-bin") && !has("grub-pc-bin"));
    assert_eq!(hosts_emulators(), before);

    bake(work.path()).arg("--dry-run").fails(2, &["built for arm64, and the image is amd64"]);
    bake(work.path()).args(["--arch=arm64", "--distro=bullseye"]).fails(2, &["nothing for arm64"]);
    bake(work.path()).args(["--arch=arm64", "--format=ova"]).fails(2, &["amd64 machine"]);
    let table =
        String::from_utf8(kbake().args(["doctor", "--arch=arm64"]).output().unwrap().stdout)
            .unwrap();
    assert!(table.contains("runs arm64's programs"), "{table}");
}

#[test]
#[ignore = "test-full"]
fn an_arm64_lock_gives_the_same_bytes_from_an_empty_cache() {
    let (_turn, work) = (turn(), folder());
    bake(work.path())
        .args(["--arch=arm64", "--distro=bookworm", "--containerd=distro", "--harden"])
        .args(["--size=fit", "--output=first"])
        .succeeds();
    bake(work.path())
        .args(["--lock=first/kbake.lock", "--output=second"])
        .env("KBAKE_CACHE_DIR", "cache")
        .succeeds();
    let [first, second] = ["first", "second"].map(|it| Baked::open(&work.path().join(it)).image);
    assert_eq!((first.architecture.as_str(), &first), ("arm64", &second));
}

#[test]
#[ignore = "test-full"]
fn hyperkube_is_one_index_for_both_architectures() {
    let (_turn, work, registry) = (turn(), folder(), Registry::start());
    arm64::release(work.path());
    fs_err::os::unix::fs::symlink(real_kubernetes(), work.path().join("amd64")).unwrap();
    let mut build = kbake();
    build.current_dir(work.path()).args([
        "hyperkube",
        "--arch=arm64,amd64",
        "--kubernetes=./{arch}",
        "--output=both.tar",
    ]);
    let built = result(build.args(["--push", &registry.image("k8s")]), 0);
    assert_eq!(built["digest"], registry.verified_digest("k8s/hyperkube:v1.32.3"));
    for architecture in ["amd64", "arm64"] {
        let ask = |verb| {
            crane()
                .args([
                    verb,
                    "--platform",
                    &format!("linux/{architecture}"),
                    &registry.image("k8s/hyperkube:v1.32.3"),
                ])
                .succeeds()
        };
        assert_eq!(
            serde_json::from_str::<Value>(&ask("config")).unwrap()["architecture"],
            architecture
        );
        assert_eq!(
            ask("digest").trim(),
            registry.verified_digest(&format!("k8s/hyperkube-{architecture}:v1.32.3"))
        );
    }
}

#[test]
fn a_release_has_a_job_for_each_architecture() {
    let (_turn, work) = (turn(), folder());
    arm64::release(work.path());
    fs_err::os::unix::fs::symlink(real_kubernetes(), work.path().join("amd64")).unwrap();
    let file = "kubernetes = './{arch}'\n[[image]]\narch = ['amd64', 'arm64']\nno-source = true\nverify = false\n[upload]\ndestination = 'releases'";
    write(work.path().join("kbake.toml"), file);
    let plan = kbake().current_dir(work.path()).args(["release", "--dry-run"]).succeeds();
    assert!(
        plan.contains("image-trixie-v1.32.3") && plan.contains("image-trixie-arm64-v1.32.3"),
        "{plan}"
    );
}
