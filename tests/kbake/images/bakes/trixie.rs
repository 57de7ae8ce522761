//! The trixie image that most tests share, baked with one of everything that a user can add.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use super::kubelet::CRUN;
use super::shared_folder;
use crate::images::rig::disk::Baked;
use crate::images::rig::tiny::any_program;
use crate::images::rig::{archive, containers, real_kubernetes, shell, write};
use crate::support::{Run, kbake, tools};
use crate::transfers::rig::registry::{Registry, crane};

const PROXY: &str = "registry.k8s.io/kube-proxy-amd64:v1.32.3";

/// The node gets the pods' image under another name than it has in its archive.
const UNMIRRORED_APP: &str = "public.example/app:1";

const SETTINGS: &str = r#"
private = false
enable = ["own.service", "fstrim.timer"]

[paths]
"/etc/own/secret" = { mode = "0640", owner = "root:adm" }
"/var/lib/own" = { folder = true, mode = "0700", owner = "nobody" }
"#;

/// Fails the bake unless it is cut off, and leaves a daemon that must not hold the bake up.
const SCRIPT: &str = "#!/bin/sh -e\r
test \"$(tail -n +3 /proc/net/dev | grep -cv -e lo: -e sit0: -e tunl0:)\" = 0\r
if mount -t tmpfs none /mnt || sysctl -w vm.swappiness=\"$(sysctl -n vm.swappiness)\" | grep =; then exit 1; fi\r
test ! -e /proc/mdstat -a ! -e /proc/partitions\r
test ! -e /var/lib/containerd/io.containerd.metadata.v1.bolt\r
setsid sleep 1000 &\r
cat /etc/own/version >/etc/own/from-script\r
setcap cap_net_raw+p /usr/local/bin/own\r
";

static INPUTS: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = shared_folder("trixie");
    let file = |name: &str, content: &[u8]| write(folder.join(name), content);
    file("overlay/kbake-overlay.toml", SETTINGS.as_bytes());
    file("overlay/etc/containerd/conf.d/crun.toml", CRUN.as_bytes());
    file("overlay/etc/own/secret", b"");
    file("overlay/etc/own/version.j2", b"{{ distro }} {{ kubernetes.version }}\n");
    file(
        "overlay/lib/systemd/system/own.service",
        b"[Service]\nExecStart=/bin/true\n[Install]\nWantedBy=multi-user.target\n",
    );
    file("overlay/root/note", b"");
    file("overlay/usr/local/bin/own", b"#!/bin/sh\n");
    file("script", SCRIPT.as_bytes());
    file("own.deb", &own_deb());
    file("ecr-credential-provider-linux-amd64", &any_program());
    file("kubernetes/server/bin/kube-proxy.tar", &containers::docker_archive(&[PROXY]));

    let listed = Command::new(tools().join("kubernetes/bin/kubeadm"))
        .args(["config", "images", "list", "--kubernetes-version=1.32.3"])
        .succeeds();
    let others: Vec<_> = listed.lines().filter(|name| !name.contains("kube-proxy")).collect();
    file("kubeadm.tar.gz", &containers::docker_archive(&others));
    containers::oci_layout(&folder.join("app"), UNMIRRORED_APP);
    file("pod.yaml", format!("spec: {{containers: [{{image: '{UNMIRRORED_APP}'}}]}}").as_bytes());
    fs_err::os::unix::fs::symlink(real_kubernetes(), folder.join("real.tar.gz")).unwrap();
    shell(
        &folder,
        "gzip -dc <real.tar.gz >kubernetes.tar && tar -rf kubernetes.tar kubernetes/server/bin/kube-proxy.tar
         openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=own -keyout ca.pem -out ca.pem
         chmod -R go= overlay && chmod 777 overlay/root",
    );
    folder
});

/// A bake with the shared image's packages, so that it finds them installed in the cache.
pub(crate) fn bake(output: &Path) -> Command {
    let mut command = kbake();
    command.current_dir(&*INPUTS).args([
        "image",
        "--kubernetes=kubernetes.tar",
        "--package=crun",
        "--package=lvm2",
        "--package=libcap2-bin",
        "--deb=own.deb",
    ]);
    command.arg("--output").arg(output);
    command
}

/// A bake of the shared image itself, but for the one image that it pulls.
pub(super) fn again(output: &Path) -> Command {
    let mut command = bake(output);
    command
        .args(["--overlay=overlay", "--run=script", "--ca-cert=ca.pem"])
        .args(["--preload=kubeadm", "--preload=kubeadm.tar.gz", "--preload=app"])
        .args(["--preload=pod.yaml", "--registry=app.example"])
        .args(["--registry-mirror=docker.io=https://mirror.example/v2/hub"])
        .args(["--credential-provider=ecr-credential-provider-linux-amd64"]);
    command
}

pub(super) fn own_deb() -> Vec<u8> {
    let script = "#!/bin/sh\nuname -r >/usr/share/own-kernel\n";
    let files = [("usr/share/own", "from a deb"), ("DEBIAN/postinst", script)];
    archive::deb("own 1; Depends: tree", &files)
}

/// Take a [`super::turn`] first.
pub(crate) static IMAGE: LazyLock<Baked> = LazyLock::new(|| {
    let (output, registry) = (INPUTS.join("out"), Registry::start());
    let pulled = registry.image("pulled:1");
    crane().arg("push").arg(INPUTS.join("app")).arg(&pulled).succeeds();
    let digest = crane().args(["digest", &pulled]).succeeds();
    again(&output).args(["--preload", &format!("{pulled}@{}", digest.trim())]).succeeds();
    Baked::open(&output)
});
