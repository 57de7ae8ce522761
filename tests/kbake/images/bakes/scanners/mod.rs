//! What scanners find in an image, and what an image says of itself.

pub(super) mod rig;

use std::path::{Path, PathBuf};

use serde_json::Value;

use self::rig::{Findings, Scanners};
use super::trixie::{IMAGE, bake};
use super::turn;
use crate::images::rig::disk::Baked;
use crate::images::rig::{archive, folder, shell, write};
use crate::support::{Run, tools};

fn unpack(baked: &Baked, folder: &Path) -> PathBuf {
    baked.debugfs(&format!("rdump / {}", folder.display()));
    folder.to_owned()
}

#[track_caller]
fn assert_found(findings: &Findings, starts: &[&str]) {
    for start in starts {
        assert!(findings.iter().any(|line| line.starts_with(start)), "no {start} in {findings:#?}");
    }
}

#[test]
fn scanners_find_in_the_sbom_and_on_the_disk_all_that_they_find_in_the_root() {
    let (_turn, baked, folder) = (turn(), &*IMAGE, folder());
    let root = unpack(baked, folder.path());
    let scanners = Scanners::plant_flaws(&root, &["linux", "golang-google-grpc"]);
    let [grype, trivy] = scanners.assert_nothing_is_missed(&baked.folder.join("sbom.spdx.json"));
    for findings in [&grype, &trivy] {
        let expected = [
            "FLAW-glibc libc6 ",
            "FLAW-golang.org/x/net golang.org/x/net 0.",
            "FLAW-stdlib stdlib ",
            // No scanner finds these three in the root: they are in `Built-Using` and in the lock.
            "FLAW-linux linux 6.",
            "FLAW-golang-google-grpc golang-google-grpc ",
            "FLAW-k8s.io/kubernetes k8s.io/kubernetes 1.32.3",
        ];
        assert_found(findings, &expected);
    }
    assert_found(&grype, &["FLAW-kernel linux-kernel 6."]);
    assert_eq!(
        scanners.trivy("vm", &baked.folder.join("disk.raw")),
        scanners.trivy("rootfs", &root)
    );
}

#[test]
fn an_image_knows_its_name_and_its_sbom_knows_what_a_script_did() {
    let (_turn, work) = (turn(), folder());
    write(work.path().join("overlay/opt/late.deb"), archive::deb("late 2; Source: early (1)", &[]));
    let script = "dpkg --install /opt/late.deb; dpkg --purge own; rm /usr/bin/kubectl
        mkdir /usr/lib/python3/dist-packages/mine-3.dist-info
        printf 'Name: mine\\nVersion: 3\\n' >/usr/lib/python3/dist-packages/mine-3.dist-info/METADATA
        sed -i s/^ID=.*/ID=rebranded/ /usr/lib/os-release
        install -D /dev/null /var/lib/dkms/driver/1.2/$(ls /lib/modules)/x86_64/module/driver.ko";
    let output = work.path().join("out");
    let mut command = bake(&output);
    command.args(["--name=gpu", "--size=fit", "--overlay"]).arg(work.path().join("overlay"));
    command.arg("--run").arg(write(work.path().join("script"), script)).succeeds();

    let baked = Baked::open(&output);
    write(work.path().join("release"), baked.read("/etc/kbake-release"));
    let said =
        shell(work.path(), ". ./release; echo $KBAKE_IMAGE $KBAKE_LOCK_ID $KBAKE_KUBERNETES");
    assert_eq!(said, format!("gpu {} v1.32.3\n", baked.image.lock_id.unwrap()));
    assert_eq!(baked.image.name.as_deref(), Some("gpu"));
    assert_eq!(baked.stat("/etc/kbake-release").unwrap(), "regular 0644 0:0");
    let mut renamed = bake(&output);
    renamed.args(["--dry-run", "--name=cpu", "--lock"]).arg(&output);
    renamed.fails(2, &["the name: the lock has gpu, and the request has cpu"]);

    let sbom: Value = serde_json::from_str(&baked.shell("cat sbom.spdx.json")).unwrap();
    assert_eq!(sbom["name"], "gpu-v1.32.3-amd64");
    let purl = |name: &str| {
        let entry = sbom["packages"].as_array().unwrap().iter().find(|it| it["name"] == name)?;
        entry["externalRefs"][0]["referenceLocator"].as_str()
    };
    let late = "pkg:deb/debian/late@2?arch=all&distro=debian-13&upstream=early%401";
    let expected = [Some(late), None, Some("pkg:generic/driver@1.2")];
    assert_eq!(["late", "own", "driver"].map(purl), expected);
    assert_eq!(["kubectl", "mine", "requests"].map(purl), [None, Some("pkg:pypi/mine@3"), None]);
}

/// Ubuntu's archive cannot be reached from the tests, so a package gives trixie its identity.
#[test]
#[ignore = "test-full"]
fn scanners_read_the_sbom_of_an_ubuntu_with_programs_of_an_old_go() {
    let (_turn, work, root) = (turn(), folder(), folder());
    let postinst = "#!/bin/sh
        printf '%s\\n' ID=ubuntu ID_LIKE=debian 'VERSION_ID=\"24.04\"' VERSION_CODENAME=noble >/usr/lib/os-release
        printf '%s\\n' DISTRIB_ID=Ubuntu DISTRIB_RELEASE=24.04 >/etc/lsb-release";
    let identity = archive::deb("identity 1", &[("DEBIAN/postinst", postinst)]);
    let old_program = fs_err::read(tools().join("kubernetes-1.23/bin/kubectl")).unwrap();
    write(work.path().join("overlay/usr/local/bin/old-kubectl"), old_program);
    shell(work.path(), "chmod -R 755 overlay");
    let output = work.path().join("out");
    let mut command = bake(&output);
    command.args(["--size=fit", "--overlay"]).arg(work.path().join("overlay"));
    command.arg("--deb").arg(write(work.path().join("identity.deb"), identity)).succeeds();

    let scanners = Scanners::plant_flaws(&unpack(&Baked::open(&output), root.path()), &[]);
    let [grype, trivy] = scanners.assert_nothing_is_missed(&output.join("sbom.spdx.json"));
    assert_found(&grype, &["FLAW-glibc libc6 ", "FLAW-stdlib stdlib go1.17"]);
    assert_found(&trivy, &["FLAW-glibc libc6 ", "FLAW-stdlib stdlib 1.17"]);
}
