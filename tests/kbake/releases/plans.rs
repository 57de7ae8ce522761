//! `kbake release --plan` with images, which stops before the slow part.

use serde_json::Value;

use super::{Project, ids, result, tree};
use crate::images::rig::archive;
use crate::images::rig::tiny::{INDEX, SUITE, Tiny, kubernetes};
use crate::support::process::{Daemon, wait_for};
use crate::support::{Run, confined};
use crate::transfers::rig::kbake;

pub(super) fn project(tiny: &Tiny, file: &str) -> Project {
    let project = Project::new(&format!("{file}\n[upload]\ndestination = 'releases'\n"));
    for name in ["tiny.toml", "key.asc", "kubernetes.tar.gz"] {
        project.write(name, fs_err::read(tiny.path().join(name)).unwrap());
    }
    project
}

#[test]
fn the_file_that_init_writes_is_planned_as_it_stands() {
    let project = project(&Tiny::new(), "");
    let mut init = kbake("init");
    init.current_dir(project.path(""))
        .args(["--force", "--kubernetes=kubernetes.tar.gz"])
        .succeeds();
    let mut plan = project.release(&["--plan"]);
    let table = plan.succeeds();
    assert!(table.contains("image-trixie-v1.32.3  bake, verify, upload\n"), "{table}");
    assert_eq!(ids(&result(&mut plan, 0)), ["image-trixie-v1.32.3", "addons"]);
}

#[test]
fn each_distro_and_version_is_a_job_and_only_the_lock_is_written() {
    let tiny = Tiny::new();
    let signed = tiny.site.url("/k.tar.gz?signature=secret");
    tiny.site.put("/k.tar.gz", kubernetes("v1.32.7", &[]));
    let file = format!(
        "kubernetes = 'kubernetes.tar.gz'
         [[image]]
         distro = ['tiny.toml', 'other.toml']
         kubernetes = ['kubernetes.tar.gz', '{signed}']
         [[image]]
         distro = 'tiny.toml'
         name = 'gpu'"
    );
    let project = project(&tiny, &file);
    project.write("other.toml", "extends = 'tiny.toml'");
    let before = tree(&project.path(""));

    let plan = result(&mut project.release(&["--plan"]), 0);
    let images = ["tiny-v1.32.3", "tiny-v1.32.7", "other-v1.32.3", "other-v1.32.7", "gpu-v1.32.3"];
    assert_eq!(ids(&plan), images.map(|name| format!("image-{name}")));
    let mut after = tree(&project.path(""));
    assert!(after.remove("release.lock").is_some() && after == before);
    assert!(!project.path("out").exists() && !project.read("release.lock").contains("secret"));

    project.edit("name = 'gpu'", "");
    let places = "kbake.toml:2:10 and kbake.toml:5:10 both make the job image-tiny-v1.32.3";
    project.release(&["--plan", "--update=edits"]).fails(2, &[places, "`name`"]);
}

#[test]
fn an_image_is_not_baked_over_one_that_another_release_is_publishing() {
    let tiny = Tiny::new();
    let file = "kubernetes = 'kubernetes.tar.gz'\n[[image]]\ndistro = 'tiny.toml'\nverify = false";
    let project = project(&tiny, file);
    let lock = "out/release/locks/image-tiny-v1.32.3";
    project.write(lock, "");
    let other_release = std::fs::File::open(project.path(lock)).unwrap();
    other_release.lock().unwrap();

    let release = Daemon::start(&mut project.release(&[]), &project.path("log"));
    wait_for("the release to wait", 300, || release.log().contains("waiting for another release"));
    assert!(!release.log().contains("baking") && !project.path("out/release/images").exists());
    drop(other_release);
    wait_for("the bake to start", 60, || release.log().contains("baking"));
}

#[test]
fn packages_stay_as_they_were_locked_until_an_update_asks_for_new_ones() {
    let tiny = Tiny::new();
    let file =
        "kubernetes = 'kubernetes.tar.gz'\n[[image]]\ndistro = 'tiny.toml'\noverlay = 'site'";
    let project = project(&tiny, file);
    project.write("site/etc/note", "1");
    let plan = |arguments: &[&str]| -> Value {
        result(project.release(&["--plan"]).args(arguments), 0)["build"].clone()
    };
    let first = plan(&[]);

    let lines = ["base 2.7.1; Essential: yes", "containerd 1.7.24~ds1-6"];
    let debs = lines.map(|line| archive::deb(line, &[("key", &tiny.signer.fingerprint)]));
    let index = (INDEX, archive::pool(&tiny.site, "/debian", &debs));
    tiny.sign(&archive::release(&tiny.site, SUITE, "Codename: tiny\n", index), "");
    assert_eq!([plan(&[]), plan(&["--update=edits"])], [first.clone(), first.clone()]);
    assert!(!project.read("release.lock").contains("\"2.7.1\""));
    let second = plan(&["--update=packages"]);
    assert!(second != first && project.read("release.lock").contains("\"2.7.1\""));

    project.write("site/etc/note", "2");
    let said = project.release(&["--plan"]).fails(2, &["image-tiny", "overlay", "--update edits"]);
    assert!(!said.contains("--lock"), "{said}");
    assert_ne!(plan(&["--update=edits"]), second);
}

#[test]
fn an_image_that_could_not_be_verified_is_not_baked() {
    let tiny = Tiny::new();
    let file = "kubernetes = 'kubernetes.tar.gz'\n[[image]]\ndistro = 'tiny.toml'
        [verify]\nfirmware = 'uefi'";
    let project = project(&tiny, file);
    project.release(&["--plan"]).fails(2, &["tiny does not boot by UEFI", "`bios`"]);

    project.edit("uefi", "bios");
    let without_qemu = || {
        let mut command = confined("mount --bind /dev/null /usr/bin/qemu-img; PATH=/usr/bin");
        command.current_dir(project.path("")).arg("release");
        command
    };
    without_qemu().arg("--plan").fails(0, &["warning: this machine cannot verify image-tiny"]);
    without_qemu().fails(1, &["qemu-img is not installed", "apt-get install", "verify = false"]);
    assert!(tiny.site.requests(".deb").is_empty());
}

#[cfg(feature = "aws")]
#[test]
fn the_account_and_the_parameters_are_checked_before_any_bake() {
    let (tiny, cloud) = (Tiny::new(), crate::amis::stand_in::StandIn::start());
    let file = "kubernetes = 'kubernetes.tar.gz'
        [[image]]\ndistro = 'tiny.toml'\n[[image]]\ndistro = 'tiny.toml'\nname = 'gpu'
        [ami]\nregion = 'us-east-1'\nssm-parameter = '/k8s/{minor}'";
    let project = project(&tiny, file);
    let plan = || {
        let mut command = project.release(&["--plan"]);
        cloud.point(&mut command);
        command
    };
    plan().fails(2, &["/k8s/1.32", "image-tiny-v1.32.3 and image-gpu-v1.32.3", "{name}"]);
    project.edit("{minor}", "{name}/{minor}");
    cloud.deny("GetEbsEncryptionByDefault");
    plan().fails(1, &["GetEbsEncryptionByDefault"]);
    assert!(!project.path("release.lock").exists());
    cloud.heal();
    plan().succeeds();
    assert_eq!(cloud.changes(), 0);
}
