//! An arm64 node with a real kubelet, baked on amd64 and booted under QEMU.

use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::json;

use super::kubelet::{API_PORT, APP, assert_runs_a_pod};
use super::verdicts::verify;
use super::{shared_folder, turn};
use crate::images::rig::disk::Baked;
use crate::images::rig::guest::Guest;
use crate::images::rig::{containers, write};
use crate::support::cluster::Cluster;
use crate::support::{Run, kbake, tools};

/// The kubelet that `tests/build-arm64-kubernetes` can build is older than trixie's recipe allows.
const RECIPE: &str = "format = 1\nextends = 'trixie'\nkubernetes.versions = '>=1.20'";
/// What kubeadm would tell one of that age.
const KUBELET_FLAGS: &str = "--container-runtime=remote \
    --container-runtime-endpoint=unix:///run/containerd/containerd.sock --cgroup-driver=cgroupfs";

/// Runs a container whose root is the node's own. `verify` sees whether that fails.
const CONTAINER: &str = "[Unit]
After=containerd.service
[Service]
Type=oneshot
StandardOutput=kmsg
SyslogLevel=crit
ExecStart=mount --bind / /srv
ExecStart=ctr run --rm --rootfs /srv one /bin/sh -c 'echo process $$$$ of a container on $(/bin/uname -m)'
[Install]
WantedBy=multi-user.target
";

/// The arguments that bake [`NODE`] in [`FOLDER`].
pub(crate) const BAKE: &str = "image --distro=./old.toml --arch=arm64 --secure-boot --size=fit \
    --kubernetes=./kubernetes --no-source --containerd=distro --preload=images.tar --overlay=site";

pub(crate) static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = shared_folder("arm64");
    write(folder.join("old.toml"), RECIPE);
    write(folder.join("site/kbake-overlay.toml"), "enable = ['container.service']");
    write(folder.join("site/lib/systemd/system/container.service"), CONTAINER);
    // Its kubeadm only asks crictl whether containerd runs, and Debian has no crictl.
    write(folder.join("site/usr/local/bin/crictl"), "#!/bin/sh\nexec ctr version");
    write(folder.join("images.tar"), containers::arm64_archive(&[APP, "k8s.gcr.io/pause:3.2"]));
    fs_err::os::unix::fs::symlink(tools().join("arm64-kubernetes"), folder.join("kubernetes"))
        .unwrap();
    folder
});

pub(crate) static NODE: LazyLock<Baked> = LazyLock::new(|| {
    kbake().current_dir(&*FOLDER).args(BAKE.split(' ')).arg("--output=node").succeeds();
    Baked::open(&FOLDER.join("node"))
});

#[test]
#[ignore = "test-full"]
fn it_boots_twice_with_secure_boot_and_runs_a_container() {
    let _turn = turn();
    let verdict = verify(&NODE.folder, &[], 0);
    let console = fs_err::read(verdict["console_log"].as_str().unwrap()).unwrap();
    assert!(String::from_utf8_lossy(&console).contains("process 1 of a container on aarch64"));
}

#[test]
#[ignore = "test-full"]
fn it_joins_a_cluster_and_runs_a_pod() {
    let _turn = turn();
    let (mut guest, cluster) = (Guest::new(&NODE), Cluster::of("kubernetes-1.23"));
    let seeded = guest.seeded(json!({}));
    guest.boot(&seeded, &[(API_PORT, cluster.port)]);
    guest.assert_healthy();
    assert_runs_a_pod(&guest, &cluster, KUBELET_FLAGS);
    let told = "--output=jsonpath={.status.nodeInfo['architecture', 'kubeletVersion']}";
    assert_eq!(cluster.kubectl().args(["get", "node/node", told]).succeeds(), "arm64 v1.20.2");
}
