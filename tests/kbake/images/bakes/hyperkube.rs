//! `kbake hyperkube`, from real packages and into a real registry.

use std::path::Path;
use std::process::Command;

use kbake_common::digest::Digest;
use serde_json::Value;

use super::scanners::rig::Scanners;
use super::turn;
use crate::images::rig::tiny::{Tiny, any_program};
use crate::images::rig::{folder, program, real_kubernetes, shell, write};
use crate::support::{Run, kbake};
use crate::transfers::rig::registry::{Registry, crane};

fn build(release: &Path) -> Command {
    let mut command = kbake();
    command.args(["hyperkube", "--json", "--kubernetes"]).arg(release);
    command
}

fn digest(output: &str) -> String {
    serde_json::from_str::<Value>(output).unwrap()["digest"].as_str().unwrap().to_owned()
}

/// Runs `script` in the root that crane makes of `image`.
fn run_in(image: &str, script: &str) -> String {
    let folder = folder();
    crane().args(["export", image]).arg(folder.path().join("root.tar")).succeeds();
    write(folder.path().join("root/script"), script);
    shell(
        folder.path(),
        "tar -xf root.tar -C root --no-same-owner; unshare --map-root-user --root=root sh -e /script",
    )
}

/// Has a real containerd import and unpack `archive`, and then runs `script`, where `ctr` talks to it.
///
/// It has namespaces and a `/run` of its own, so it meets no other containerd and leaves nothing.
fn with_containerd(archive: &Path, script: &str) -> String {
    const START: &str = r#"
        mount -t tmpfs tmpfs /run
        cat >/run/config.toml <<END
version = 2
root = "/run/test/root"
state = "/run/test/state"
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
grpc.address = "/run/test/socket"
END
        containerd --config /run/config.toml --log-level error >&2 &
        until [ -S /run/test/socket ]; do kill -0 $!; sleep 0.05; done
        export CONTAINERD_SNAPSHOTTER=native
        ctr() { command ctr --address /run/test/socket "$@"; }
        if head -c 1M "$0" | ctr images import - >&2; then echo a cut archive was taken; fi
        ctr images import "$0" >&2"#;
    let mut command = Command::new("sudo");
    command.args(["unshare", "--mount", "--net", "--pid", "--fork", "--mount-proc", "bash", "-ec"]);
    command.arg(format!("{START}\n{script}")).arg(archive).succeeds()
}

fn layers(image: &str) -> Vec<Value> {
    let manifest: Value =
        serde_json::from_str(&crane().args(["manifest", image]).succeeds()).unwrap();
    manifest["layers"].as_array().unwrap().clone()
}

#[test]
fn it_is_pushed_under_both_names_runs_and_shares_its_base() {
    let (_turn, registry, tiny) = (turn(), Registry::start(), Tiny::new());
    let push = format!("--push={}", registry.image("k8s"));
    let archive = tiny.path().join("hyperkube.tar");
    let built =
        digest(&build(&real_kubernetes()).arg(&push).arg("--output").arg(&archive).succeeds());
    for name in ["k8s/hyperkube:v1.32.3", "k8s/hyperkube-amd64:v1.32.3"] {
        assert_eq!(registry.verified_digest(name), built);
    }
    let official = registry.image("k8s/hyperkube:v1.32.3");
    let script = "/hyperkube kubelet --version; /apiserver --version
                  if /hyperkube sh -c true; then exit 1; fi
                  for tool in conntrack git iptables mount.cifs mount.nfs socat; do command -v $tool >/tmp/found; done
                  ls /opt/cni/bin/bridge /usr/local/share/doc/kubernetes/LICENSES/LICENSE >/tmp/found";
    assert_eq!(run_in(&official, script), "Kubernetes v1.32.3\nKubernetes v1.32.3\n");
    crane().args(["validate", "--tarball"]).arg(&archive).succeeds();
    let script = format!(
        "ctr images list | awk 'NR > 1 {{ print $1 \"@\" $3 }}'
         mkdir /run/image; ctr images mount {official} /run/image >&2
         chroot /run/image /hyperkube kubelet --version"
    );
    let amd64 = registry.image("k8s/hyperkube-amd64:v1.32.3");
    assert_eq!(
        with_containerd(&archive, &script),
        format!("{amd64}@{built}\n{official}@{built}\nKubernetes v1.32.3\n")
    );
    let preloaded = tiny.plan(&["--preload=hyperkube.tar"]);
    assert!(
        preloaded["preload"].as_array().unwrap().contains(&official.clone().into()),
        "{preloaded}"
    );

    // A developer's build, from when hyperkube was one program.
    tiny.write("dev/hyperkube", program(r#"puts("Kubernetes v1.5.0-alpha.1.23+0123abcd");"#));
    let theirs = registry.seed("k8s/hyperkube:v1.5.0-alpha.1.23_0123abcd", &[(1, 100), (2, 100)]);
    build(&tiny.path().join("dev")).arg(&push).fails(1, &["did not build", "--force"]);
    assert_eq!(registry.verified_digest("k8s/hyperkube:v1.5.0-alpha.1.23_0123abcd"), theirs);
    build(&tiny.path().join("dev")).arg(&push).arg("--force").succeeds();
    // A later build of the same version replaces kbake's own image with no flag.
    tiny.write(
        "dev/hyperkube",
        program(r#"puts("Kubernetes v1.5.0-alpha.1.23+0123abcd"); return 0;"#),
    );
    build(&tiny.path().join("dev")).arg(&push).succeeds();
    let dev = registry.image("k8s/hyperkube:v1.5.0-alpha.1.23_0123abcd");
    assert_eq!(
        run_in(&dev, "/usr/local/bin/kube-proxy"),
        "Kubernetes v1.5.0-alpha.1.23+0123abcd\n"
    );
    let (official, dev) = (layers(&official), layers(&dev));
    assert!(official.len() == 2 && official[0] == dev[0] && official[1] != dev[1]);
}

#[test]
#[ignore = "test-full"]
fn scanners_find_in_its_sbom_all_that_they_find_in_the_image() {
    let (_turn, registry, work) = (turn(), Registry::start(), folder());
    let mut command = build(&real_kubernetes());
    command.current_dir(&work).args(["--output=image.tar", "--push", &registry.image("k8s")]);
    let built = digest(&command.succeeds());
    let image = registry.image("k8s/hyperkube:v1.32.3");
    crane().args(["export", &image]).arg(work.path().join("root.tar")).succeeds();
    shell(work.path(), "mkdir root; tar -xf root.tar -C root --no-same-owner");
    let sbom = work.path().join("image-amd64.spdx.json");
    Scanners::plant_flaws(&work.path().join("root"), &[]).assert_nothing_is_missed(&sbom);

    // This registry has no referrers API, so a tag lists them.
    let manifest = |version: &str| -> Value {
        let name = registry.image(&format!("k8s/hyperkube{version}"));
        serde_json::from_str(&crane().args(["manifest", &name]).succeeds()).unwrap()
    };
    let attached = &manifest(&format!(":{}", built.replace(':', "-")))["manifests"][0];
    assert_eq!(attached["artifactType"], "application/spdx+json");
    let layer = &manifest(&format!("@{}", attached["digest"].as_str().unwrap()))["layers"][0];
    assert_eq!(layer["digest"], Digest::of_file(&sbom).unwrap().0.to_string());
}

#[test]
fn a_wrong_call_is_refused_before_the_slow_part() {
    let (tiny, folder) = (Tiny::new(), folder());
    let node = tiny.path().join("kubernetes.tar.gz");
    build(&node)
        .arg("--push=127.0.0.1:9")
        .fails(2, &["neither hyperkube nor kube-apiserver", "server tarball"]);
    write(folder.path().join("hyperkube"), any_program());
    build(folder.path()).fails(2, &["--push", "--output"]);
    build(folder.path()).arg("--push=myteam").fails(2, &["registry's host"]);
    build(folder.path()).arg("--output=/absent/file").fails(2, &["cannot write /absent/file"]);
}

#[test]
#[ignore = "test-full"]
fn the_same_inputs_give_the_same_digest_from_an_empty_cache_on_one_core() {
    let (_turn, folder) = (turn(), folder());
    let mut command = build(&real_kubernetes());
    command
        .arg("--output")
        .arg(folder.path().join("hyperkube.tar"))
        .env("SOURCE_DATE_EPOCH", "1700000000");
    let first = digest(&command.succeeds());

    let mut again = Command::new("sh");
    again
        .args(["-c", "umask 077; exec taskset -c 0 \"$@\"", "-"])
        .arg(command.get_program())
        .args(command.get_args());
    crate::support::isolate(&mut again)
        .env("SOURCE_DATE_EPOCH", "1700000000")
        .env("TZ", "Asia/Tokyo");
    assert_eq!(
        digest(&again.env("KBAKE_CACHE_DIR", folder.path().join("cache")).succeeds()),
        first
    );
}
