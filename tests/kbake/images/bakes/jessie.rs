//! jessie's recipe, baked from bullseye's real packages in an archive of jessie's shape.

use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::json;

use super::kubelet::{API_PORT, APP, assert_runs_a_pod};
use super::verdicts::{failed, verify};
use super::{shared_folder, turn};
use crate::images::rig::archive::{self, Signer};
use crate::images::rig::disk::Baked;
use crate::images::rig::guest::Guest;
use crate::images::rig::site::Site;
use crate::images::rig::tiny::source;
use crate::images::rig::{containers, debian, shell, write};
use crate::support::cluster::Cluster;
use crate::support::{Run, host_mirror, kbake, tools};

/// Only package names, keys and versions differ from jessie's.
const RECIPE: &str = r#"
extends = "jessie"
# Unlike jessie's, this kernel turns AppArmor on, and Docker then needs its parser.
packages = ["KERNEL", "apparmor"]
overlays = ["old"]
without.packages = ["aufs-tools", "linux-image-amd64"]
kubernetes.versions = "=1.23.6"
runtime.package = "docker.io"
repositories.main.keys = ["key.asc"]
repositories.security.keys = ["key.asc"]
repositories.docker.fingerprint = "FINGERPRINT"
"#;

/// Gives bullseye's programs the habits of jessie's: cloud-init's default mount options, a
/// `cloud-init-per` that forgets a name with a hyphen, and a `grub-mkimage` that dates its EFI
/// programs. It also checks the initramfs, which was made with [`OLD_FSCK_HOOK`].
const THE_FAULT: &str = r#"
file=/usr/lib/python3/dist-packages/cloudinit/config/cc_mounts.py
grep '"defaults,nofail' $file
sed -i 's/"defaults,nofail[^"]*"/"defaults,nobootwait"/' $file
sed -i /^mount_default_fields/d /etc/cloud/cloud.cfg.d/00_debian.cfg
grep '^name=.*s/-/_/' /usr/bin/cloud-init-per
sed -i '/^name=.*s.-._./c name=$2' /usr/bin/cloud-init-per
lsinitramfs /boot/initrd.img-* | grep sbin/fsck.ext4

mv /usr/bin/grub-mkimage /usr/bin/grub-mkimage.real
cat >/usr/bin/grub-mkimage <<'END'
#!/bin/sh -e
grub-mkimage.real "$@"
[ "$2" = i386-pc ] || printf NOW! | dd of="$6" bs=1 seek=136 conv=notrunc
END
chmod 755 /usr/bin/grub-mkimage
"#;

/// Makes initramfs-tools look for the root's type in fstab alone, as jessie's does.
const OLD_FSCK_HOOK: &str = "FSTYPE=auto\n";

/// A unit that systemd never counts as failed. It shares the boots of the image that has the fault.
const RESTLESS: &str = "
[Service]
ExecStart=/bin/false
Restart=always
RestartSec=1h
[Install]
WantedBy=multi-user.target
";

struct Fixture {
    site: Site,
    folder: PathBuf,
}

static FIXTURE: LazyLock<Fixture> = LazyLock::new(|| {
    let (site, folder, expired) = (Site::start(), shared_folder("jessie"), Signer::new("1y"));
    let bullseye =
        |path| host_mirror::fetch(&format!("{path}/main/binary-amd64/Packages.xz")).unwrap();
    let suites = [
        ("/debian/dists/jessie", "main/binary-amd64/Packages.xz", bullseye("/dists/bullseye")),
        (
            "/debian-security/dists/jessie/updates",
            "main/binary-amd64/Packages.xz",
            bullseye("-security/dists/bullseye-security"),
        ),
        ("/docker/dists/jessie", "stable/binary-amd64/Packages", Vec::new()),
    ];
    for (suite, name, index) in suites {
        let fields =
            "Suite: oldstable\nCodename: jessie\nValid-Until: Tue, 09 Jul 2019 00:00:00 UTC\n";
        let release = archive::release(&site, suite, fields, (name, index));
        site.put(&format!("{suite}/Release.gpg"), expired.sign(&release, "--armor --detach-sign"));
        site.put(&format!("{suite}/Release"), release);
    }
    site.put("/docker/gpg", expired.public_key());
    debian::serve_pool(&site);

    debian::extract("bullseye", "containernetworking-plugins", &folder);
    shell(&folder, "tar -czf cni.tgz -C usr/lib/cni ./bridge ./host-local ./loopback");
    let plugins =
        "/containernetworking/plugins/releases/download/v1.8.0/cni-plugins-linux-amd64-v1.8.0.tgz";
    site.put_with_checksum(plugins, ".sha256", fs_err::read(folder.join("cni.tgz")).unwrap());

    write(folder.join("key.asc"), expired.public_key());
    write(
        folder.join("patched.toml"),
        RECIPE
            .replace("KERNEL", debian::BULLSEYE_KERNEL)
            .replace("FINGERPRINT", &expired.fingerprint),
    );
    write(
        folder.join("unpatched.toml"),
        "extends = 'patched.toml'\nname = 'patched'\nwithout.overlays = ['kbake:nofail']
         overlays = ['restless']\nwithout.packages = ['conntrack']",
    );
    write(folder.join("restless/etc/systemd/system/restless.service"), RESTLESS);
    write(folder.join("restless/kbake-overlay.toml"), "enable = ['restless.service']");
    write(folder.join("old/etc/initramfs-tools/conf.d/old"), OLD_FSCK_HOOK);
    write(folder.join("fault"), THE_FAULT);
    write(folder.join("source.tar.gz"), source());
    write(folder.join("pause.tar"), containers::docker_archive(&["k8s.gcr.io/pause:3.6"]));
    containers::oci_layout(&folder.join("app"), APP);
    Fixture { site, folder }
});

fn bake(recipe: &str) -> Baked {
    let Fixture { site, folder } = &*FIXTURE;
    let mut command = kbake();
    command.current_dir(folder).env("KBAKE_GITHUB_URL", site.url(""));
    command.args([
        "image",
        "--distro",
        &format!("{recipe}.toml"),
        "--output",
        recipe,
        "--run=fault",
    ]);
    command.arg("--kubernetes").arg(tools().join("kubernetes-1.23"));
    command.args(["--source=source.tar.gz", "--preload=pause.tar", "--preload=app"]);
    for (name, path) in [
        ("debian-archive", "/debian"),
        ("debian-archive-security", "/debian-security"),
        ("docker", "/docker"),
    ] {
        command.arg(format!("--mirror={name}={}", site.url(path)));
    }
    let (_, stderr) = command.exits(0);
    assert!(stderr.contains("warning: patched has had no security fixes"), "{stderr}");
    Baked::open(&folder.join(recipe))
}

static PATCHED: LazyLock<Baked> = LazyLock::new(|| bake("patched"));

#[test]
fn it_has_jessies_shape_and_passes_verify() {
    let (_turn, baked) = (turn(), &*PATCHED);
    let hardware = &baked.image.hardware;
    assert_eq!(
        (hardware.ena, hardware.imdsv2, &*baked.image.runtime.name),
        (false, false, "docker")
    );
    assert_eq!(baked.stat("/lib").unwrap(), "directory 0755 0:0");
    assert!(baked.stat("/etc/apt/trusted.gpg.d/kbake-docker.gpg").is_some());
    assert!(
        baked
            .read("/etc/apt/sources.list")
            .starts_with("deb http://archive.debian.org/debian jessie main\n")
    );
    let stats = baked.debugfs("stats -h");
    assert!(
        stats.contains("uninit_bg") && !stats.contains("metadata_csum") && !stats.contains("64bit")
    );

    let loaders_date = "mcopy -n -i disk.raw@@2M ::EFI/BOOT/BOOTX64.EFI ../loader; od -An -tu4 -j136 -N4 ../loader";
    assert_eq!(shell(&baked.folder, loaders_date).trim(), "1420070400");

    let verdict = verify(&baked.folder, &[], 0);
    let lengths = |key: &str| {
        let parts = verdict["boot_time"][key].as_array().unwrap();
        Vec::from_iter(parts.iter().filter_map(|it| it["seconds"].as_f64()).filter(|it| *it > 0.0))
    };
    assert_eq!([lengths("phases").len(), lengths("slowest_units").len()], [2, 10], "{verdict}");
    let checks = verdict["checks"].as_array().unwrap();
    let entry =
        checks.iter().find(|check| check["name"].as_str().unwrap().contains("mounts:")).unwrap();
    assert!(entry["detail"].as_str().unwrap().contains("defaults,nofail,comment"), "{entry}");
    assert_eq!(checks.iter().filter(|check| check["stage"] == "second boot").count(), 5);
}

#[test]
#[ignore = "test-full"]
fn without_the_override_it_fails_verify_and_never_boots_again() {
    let _turn = turn();
    let failures = failed(&verify(&bake("unpatched").folder, &[], 1));
    assert!(
        failures.contains("first boot: a mounts: entry with default options is mounted: "),
        "{failures}"
    );
    assert!(failures.contains("defaults,nobootwait"), "{failures}");
    let preflight = failures.lines().find(|line| line.contains("kubeadm's preflight checks pass"));
    assert!(preflight.is_some_and(|line| line.contains("conntrack not found")), "{failures}");
    let units = failures.lines().find(|line| line.starts_with("first boot: no unit has failed: "));
    assert!(units.is_some_and(|line| line.contains("restless.service")), "{failures}");
    assert!(
        failures.contains(
            "second boot: it comes up without its local disk: it stopped in emergency mode"
        ),
        "{failures}"
    );
}

#[test]
#[ignore = "test-full"]
fn kubernetes_1_23_becomes_ready_on_docker() {
    let (_turn, baked) = (turn(), &*PATCHED);
    let (cluster, mut guest) = (Cluster::of("kubernetes-1.23"), Guest::new(baked));
    let seeded = guest.seeded(json!({}));
    guest.boot(&seeded, &[(API_PORT, cluster.port)]);
    guest.assert_healthy();
    assert_runs_a_pod(&guest, &cluster, "--network-plugin=cni");
}
