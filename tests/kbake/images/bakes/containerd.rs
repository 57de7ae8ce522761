//! A bake has the image's own containerd check the settings that an overlay gives it.

use super::kubelet::CRUN;
use super::trixie::{IMAGE, bake};
use super::turn;
use crate::images::rig::disk::Baked;
use crate::images::rig::site::Site;
use crate::images::rig::upstream::publish_containerd_2;
use crate::images::rig::{folder, program, tarball, write};
use crate::support::Run;

const CRI: &str = "[plugins.'io.containerd.grpc.v1.cri'.containerd]";

#[test]
fn what_containerd_refuses_fails_the_bake_and_what_it_ignores_is_named() {
    let (_turn, _baked, folder) = (turn(), &*IMAGE, folder());
    let output = folder.path().join("out");
    let with = |overlay: &str, name: &str, text: String| {
        write(folder.path().join(overlay).join("etc/containerd").join(name), text);
        let mut command = bake(&output);
        command.arg("--overlay").arg(folder.path().join(overlay));
        command
    };
    let refused = "containerd refuses the image's /etc/containerd/config.toml";
    with("absent", "conf.d/a.toml", format!("{CRI}\ndefault_runtime_name = 'kata'"))
        .fails(2, &[refused, "kata"]);
    with("replaced", "config.toml", "version = 2\noom_score = 'high'".into()).fails(2, &[refused]);
    assert!(!output.exists());

    let said = with(
        "slip",
        "conf.d/a.toml",
        format!("{CRI}\ndiscard_unpacked_layers = false\nsnapshoter = 'native'"),
    )
    .fails(0, &["ignores the setting plugins.io.containerd.grpc.v1.cri.containerd.snapshoter"]);
    assert_eq!(said.matches("ignores").count(), 1, "{said}");
    let baked = Baked::open(&output);
    assert_eq!(baked.stat("/var/lib/containerd/io.containerd.metadata.v1.bolt"), None);
}

#[test]
#[ignore = "test-full"]
fn containerd_2_takes_a_drop_in_for_1_7_and_refuses_a_wrong_one() {
    let (_turn, folder, site) = (turn(), folder(), Site::start());
    let version = publish_containerd_2(&site, folder.path());
    let (overlay, output) = (folder.path().join("site"), folder.path().join("out"));
    let with = |text: &str| {
        write(overlay.join("etc/containerd/conf.d/a.toml"), text);
        let mut command = bake(&output);
        command.env("KBAKE_GITHUB_URL", site.url("/github"));
        command.args(["--containerd", &version, "--overlay"]).arg(&overlay);
        command
    };
    let said = with(&format!("{CRUN}{CRI}\nsnapshoter = 'native'")).fails(0, &["snapshoter"]);
    assert_eq!(said.matches("ignores").count(), 1, "{said}");
    assert!(Baked::open(&output).read("/etc/containerd/config.toml").contains("\nversion = 2\n"));
    with("[plugins.'io.containerd.cri.v1.runtime'.containerd]\ndefault_runtime_name = 'kata'")
        .fails(2, &["containerd refuses", "kata"]);
}

/// No archive has containerd 2.3, so a program that only prints that version takes its place.
#[test]
#[ignore = "test-full"]
fn containerd_2_3_gets_version_4_and_a_unit_that_a_provisioner_can_replace() {
    let (_turn, folder) = (turn(), folder());
    let containerd = program(r#"puts("containerd github.com/containerd/containerd/v2 v2.3.7 0");"#);
    let release =
        write(folder.path().join("release.tgz"), tarball(&[("bin/containerd", &containerd)]));
    let output = folder.path().join("out");
    bake(&output).arg("--containerd").arg(release).succeeds();

    let baked = Baked::open(&output);
    assert!(baked.read("/etc/containerd/config.toml").starts_with("version = 4\n"));
    assert!(baked.read("/usr/lib/systemd/system/containerd.service").contains("/usr/local/bin/"));
    assert_eq!(baked.stat("/etc/systemd/system/containerd.service"), None);
}
