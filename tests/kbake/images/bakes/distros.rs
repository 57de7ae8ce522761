//! The other distros whose archives can be reached.

use serde_json::json;

use super::kubelet::{API_PORT, APP, assert_runs_a_pod, assert_runs_a_pod_with};
use super::turn;
use super::verdicts::verify;
use crate::images::rig::account::Account;
use crate::images::rig::disk::Baked;
use crate::images::rig::guest::Guest;
use crate::images::rig::site::Site;
use crate::images::rig::upstream::publish_containerd_2;
use crate::images::rig::{containers, debian, folder, real_kubernetes, shell, write};
use crate::support::cluster::Cluster;
use crate::support::{Run, kbake};

/// A drop-in that adds a second runtime, in the form of containerd 2. bookworm's crun is too old for that.
const SECOND_RUNTIME: &str = "
[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.second]
runtime_type = 'io.containerd.runc.v2'
options = { Root = '/run/second', SystemdCgroup = true }
";

#[test]
#[ignore = "test-full"]
fn bookworm_is_baked_by_an_ordinary_user_with_no_path_and_runs_a_pod_on_upstreams_containerd() {
    let (_turn, account, site, work) = (turn(), Account::create(), Site::start(), folder());
    let containerd = publish_containerd_2(&site, work.path());
    site.put("/release/stable.txt", "v1.32.3");
    let release = fs_err::read(real_kubernetes()).unwrap();
    site.put_with_checksum(
        "/release/v1.32.3/kubernetes-server-linux-amd64.tar.gz",
        ".sha256",
        release,
    );
    let open = tempfile::tempdir().unwrap();
    let images = write(
        open.path().join("images.tar"),
        containers::docker_archive(&[APP, "registry.k8s.io/pause:3.10"]),
    );
    write(open.path().join("site/etc/containerd/conf.d/second.toml"), SECOND_RUNTIME);
    let program = Account::share(open.path());

    let mut bake = account.command();
    bake.args([
        format!("KBAKE_KUBERNETES_URL={}", site.url("")),
        format!("KBAKE_GITHUB_URL={}", site.url("/github")),
    ]);
    bake.arg(program)
        .args(["image", "--distro=bookworm", "--containerd", &containerd, "--preload"])
        .arg(images)
        .arg("--overlay")
        .arg(open.path().join("site"));
    let (_, said) = bake.exits(0);
    assert!(!said.contains("ignores"), "{said}");
    let home = format!("/home/{}", account.name());
    assert_eq!(shell(work.path(), &format!("sudo find {home} ! -user {}", account.name())), "");
    shell(
        work.path(),
        &format!(
            "sudo cp -r {home}/out/bookworm-v1.32.3-amd64 out; sudo chown -R \"$(id -u)\" out"
        ),
    );
    account.command().args(["/bin/rm", "-r", "out", ".cache"]).succeeds();

    let baked = Baked::open(&work.path().join("out"));
    assert_eq!(baked.stat("/etc/shadow").unwrap(), "regular 0640 0:42");
    assert!(baked.read("/etc/containerd/config.toml").contains("\nversion = 3"));
    let (cluster, mut guest) = (Cluster::start(), Guest::new(&baked));
    let seeded = guest.seeded(json!({}));
    guest.boot(&seeded, &[(API_PORT, cluster.port)]);
    guest.assert_healthy();
    guest.run("test -z \"$(dpkg --audit)\"; apt-get check; containerd config dump | grep 'SystemdCgroup = true'");
    assert_runs_a_pod(&guest, &cluster, "");
    assert_runs_a_pod_with("second", &guest, &cluster);
    assert_eq!(guest.run("ls /run/second/k8s.io/*/state.json | wc -l"), "2\n");
    guest.run("test -z \"$(journalctl -b -o cat _SYSTEMD_UNIT=kbake-import-images.service)\"");
}

#[test]
#[ignore = "test-full"]
fn bullseye_passes_verify_by_uefi() {
    let (_turn, output) = (turn(), folder());
    let mut bake = kbake();
    bake.args(["image", "--distro=bullseye", "--containerd=distro", "--kubernetes"])
        .arg(real_kubernetes());
    bake.args(["--package", debian::BULLSEYE_KERNEL, "--output"]).arg(output.path()).succeeds();

    let baked = Baked::open(output.path());
    assert_eq!(baked.stat("/etc/cloud/cloud.cfg.d/92-kbake-nofail.cfg"), None);
    assert_eq!(verify(&baked.folder, &["--firmware=uefi"], 0)["passed"], true);
}
