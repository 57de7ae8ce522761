//! What is on a baked disk, by the host's own tools.

use super::trixie::IMAGE;
use super::turn;
use crate::support::host_mirror::MIRROR;

#[test]
fn the_disk_is_sound_sparse_and_described() {
    let (_turn, baked) = (turn(), &*IMAGE);
    let (disk, root) = (&baked.image.disk, baked.root());
    let checked = ["disk.raw", "image.json", "kbake.lock", "sbom.spdx.json"];
    assert_eq!(baked.shell("sha256sum -c SHA256SUMS"), checked.join(": OK\n") + ": OK\n");
    assert!(baked.shell("sgdisk -v disk.raw").contains("No problems found"));
    baked.shell(&format!("e2fsck -fn {root}"));
    baked.shell(
        "trap 'rm ../efi' EXIT; dd if=disk.raw of=../efi bs=1M skip=2 count=30; fsck.fat -n ../efi",
    );

    let [size, allocated]: [u64; 2] = ["%s", "%b"]
        .map(|format| baked.shell(&format!("stat -c {format} disk.raw")).trim().parse().unwrap());
    assert_eq!((size, disk.size), (8 << 30, 8 << 30));
    assert!(allocated * 512 < 2 << 30);

    let stats = baked.debugfs("stats -h");
    let free = stats.lines().find_map(|line| line.strip_prefix("Free blocks:")).unwrap();
    let used: u64 = disk.used.iter().map(|range| range.end - range.start).sum();
    assert_eq!(size - used, free.trim().parse::<u64>().unwrap() * 4096);
}

#[test]
fn the_source_and_licences_are_there_and_the_motd_names_them() {
    let (_turn, baked) = (turn(), &*IMAGE);
    let (motd, folder) = (baked.read("/etc/motd"), "/usr/local/share/doc/kubernetes");
    let source = format!("{folder}/kubernetes-src.tar.gz");
    for phrase in [
        "Kubernetes v1.32.3",
        &source,
        &format!("{folder}/LICENSES"),
        "https://dl.k8s.io/release/v1.32.3/kubernetes-src.tar.gz",
        "https://github.com/kubernetes/kubernetes/tree/v1.32.3",
    ] {
        assert!(motd.contains(phrase), "no {phrase} in {motd}");
    }
    let listing = baked.shell(&format!("debugfs -R 'cat {source}' {} | tar -tz", baked.root()));
    assert!(listing.contains("/cmd/kubectl/kubectl.go"));
    assert!(baked.read(&format!("{folder}/LICENSES/LICENSE")).contains("Apache License"));
}

#[test]
fn the_users_own_is_in_place_with_the_right_modes() {
    let (_turn, baked) = (turn(), &*IMAGE);
    for (path, expected) in [
        ("/usr/bin/kubelet", "regular 0755 0:0"),
        ("/usr/bin/tree", "regular 0755 0:0"),
        ("/usr/local/bin/own", "regular 0755 0:0"),
        ("/etc/own", "directory 0755 0:0"),
        ("/etc/own/version", "regular 0644 0:0"),
        ("/etc/own/secret", "regular 0640 0:4"),
        ("/var/lib/own", "directory 0700 65534:0"),
        ("/root", "directory 0700 0:0"),
        ("/tmp", "directory 01777 0:0"),
        ("/lib", "symlink 0777 0:0"),
        ("/usr/lib/systemd/system/own.service", "regular 0644 0:0"),
        ("/etc/systemd/system/multi-user.target.wants/own.service", "symlink 0777 0:0"),
    ] {
        assert_eq!(baked.stat(path).as_deref(), Some(expected), "{path}");
    }
    assert_eq!(baked.read("/etc/own/from-script"), "trixie v1.32.3\n");
    assert_eq!(baked.read("/usr/share/own"), "from a deb");
    assert!(baked.debugfs("ea_list /usr/local/bin/own").contains("security.capability"));
    assert!(baked.debugfs("ea_list /var/log/journal").contains("posix_acl_default"));

    let (given, trusted) = (
        baked.shell("openssl x509 -in ../ca.pem"),
        baked.read("/etc/ssl/certs/ca-certificates.crt"),
    );
    assert!(trusted.contains(&given) && !trusted.contains("PRIVATE"));
    let hosts = baked.read("/etc/containerd/certs.d/docker.io/hosts.toml");
    assert!(
        hosts.starts_with("[host.\"https://mirror.example/v2/hub\"]")
            && hosts.contains("override_path = true")
    );
}

#[test]
fn nothing_of_the_bake_or_its_machine_is_left() {
    let (_turn, baked) = (turn(), &*IMAGE);
    for path in [
        "/usr/sbin/policy-rc.d",
        "/etc/hostname",
        "/var/log/dpkg.log",
        "/run/kbake",
        "/kbake-overlay.toml",
        "/etc/ssh/ssh_host_ed25519_key",
    ] {
        assert_eq!(baked.stat(path), None, "{path}");
    }
    assert_eq!(baked.read("/usr/share/own-kernel"), format!("{}\n", baked.image.kernel));
    assert_eq!(baked.stat("/usr/sbin/update-initramfs").unwrap(), "regular 0755 0:0");
    let sources = baked.read("/etc/apt/sources.list");
    assert!(sources.starts_with("deb http://ftp.debian.org/debian trixie main\n"), "{sources}");
    assert!(sources.contains("deb http://ftp.debian.org/debian-security trixie-security main\n"));
    assert!(MIRROR.contains("ftp.debian.org") || !sources.contains(&*MIRROR));
}
