//! Private files stay private, generated keys are removed, and the seal spares the user's files.

use std::path::Path;

use kbake_common::digest::Digest;
use serde_json::{Value, json};

use super::trixie::{IMAGE, bake};
use super::turn;
use crate::images::rig::disk::Baked;
use crate::images::rig::guest::Guest;
use crate::images::rig::{archive, folder, shell, write};
use crate::support::Run;

const SNAKEOIL_KEY: &str = "/etc/ssl/private/ssl-cert-snakeoil.key";

/// Generates a key, and leaves behind what a tree from the cache once lacked or could not hold.
const POSTINST: &str = r#"#!/bin/sh -e
[ -e /etc/vendor/tls.key ] || openssl genpkey -algorithm ed25519 -out /etc/vendor/tls.key
mkdir -p -m 750 /run/vendor
rm -f /var/lib/vendor.sock
python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind("/var/lib/vendor.sock")'
setcap cap_dac_override,cap_fowner+ep /opt/cni/bin/bridge
"#;

const SCRIPT: &str = r#"
test "$(stat -c %a /run/vendor)" = 750 -a -d /var/lock
echo started >/var/log/own.log
echo 1234 >/etc/hostid
"#;

/// Bakes an image with one secret of each kind into `folder/output`, and returns kbake's messages.
fn bake_with_secrets(folder: &Path, output: &str) -> (String, Baked) {
    let files = [
        ("DEBIAN/postinst", POSTINST),
        ("etc/vendor/settings", ""),
        ("opt/cni/bin/bridge", "#!/bin/sh\n# the vendor's\n"),
    ];
    write(folder.join("vendor.deb"), archive::deb("vendor 1; Depends: ssl-cert", &files));
    write(folder.join("script"), SCRIPT);
    for (path, text) in [
        ("etc/agent/token", "hunter2"),
        ("etc/containerd/conf.d/login.toml", "oom_score = 1"),
        ("etc/sudoers", "@includedir /etc/sudoers.d\n"),
        ("etc/ssh/ssh_host_ca.pub", "the authority"),
        ("opt/app/.env", "TOKEN=1"),
        ("opt/app/.git/config", ""),
        ("var/log/app/README", "about the logs"),
    ] {
        write(folder.join("site").join(path), text);
    }
    shell(folder, "chmod go= site/etc/agent site/etc/agent/token site/etc/containerd/conf.d/*");
    let mut command = bake(&folder.join(output));
    for (flag, name) in [("--deb", "vendor.deb"), ("--overlay", "site"), ("--run", "script")] {
        command.arg(flag).arg(folder.join(name));
    }
    let (_, said) = command.args(["--size=fit", "--no-source"]).exits(0);
    (said, Baked::open(&folder.join(output)))
}

#[test]
#[ignore = "test-full"]
fn secrets_stay_private_and_no_generated_key_is_shared() {
    let (_turn, _base, folder) = (turn(), &*IMAGE, folder());
    let (said, baked) = bake_with_secrets(folder.path(), "out");
    for (path, expected) in [
        ("/etc/agent", Some("directory 0700 0:0")),
        ("/etc/agent/token", Some("regular 0600 0:0")),
        ("/etc/containerd/config.toml", Some("regular 0600 0:0")),
        ("/etc/sudoers", Some("regular 0440 0:0")),
        ("/opt/app/.env", None),
        ("/opt/app/.git", None),
        ("/etc/vendor/tls.key", None),
        (SNAKEOIL_KEY, None),
        ("/etc/hostid", None),
        ("/var/log/own.log", Some("regular 0644 0:0")),
    ] {
        assert_eq!(baked.stat(path).as_deref(), expected, "{path}");
    }
    assert_eq!(baked.read("/etc/ssh/ssh_host_ca.pub"), "the authority");
    assert_eq!(baked.read("/var/log/app/README"), "about the logs");
    assert!(baked.read("/opt/cni/bin/bridge").contains("the vendor's"));
    for phrase in ["site/opt/app/.env is left out", "dpkg-reconfigure vendor", "/etc/hostid, which"]
    {
        assert!(said.contains(phrase), "no {phrase} in {said}");
    }
    assert_eq!(baked.shell("stat -c %a disk.raw"), "600\n");
    let published = baked.shell("cat image.json kbake.lock sbom.spdx.json");
    for secret in ["hunter2", &format!("#!/bin/sh -e\n{SCRIPT}")] {
        assert!(!published.contains(&Digest::of(secret).hex()), "{secret}");
    }

    let (_, from_cache) = bake_with_secrets(folder.path(), "again");
    assert_eq!(from_cache.image.disk.digest, baked.image.disk.digest);
}

#[test]
#[ignore = "test-full"]
fn a_node_generates_the_keys_that_the_image_lacks() {
    let (_turn, _base, folder) = (turn(), &*IMAGE, folder());
    let mut guest = Guest::new(&bake_with_secrets(folder.path(), "out").1);
    let options = guest.seeded(json!({}));
    guest.boot(&options, &[]);
    guest.assert_healthy();
    guest.run(&format!(
        "for key in /etc/vendor/tls.key {SNAKEOIL_KEY}; do openssl pkey -noout -in $key; done"
    ));
}

#[test]
fn the_sbom_names_a_private_file_without_its_checksum_and_the_disk_is_private() {
    let (_turn, baked) = (turn(), &*IMAGE);
    let sbom: Value = serde_json::from_str(&baked.shell("cat sbom.spdx.json")).unwrap();
    for path in ["/etc/own/secret", "/root/note"] {
        let entry = sbom["packages"].as_array().unwrap().iter().find(|it| it["name"] == path);
        assert_eq!(entry.expect(path).get("checksums"), None, "{path}");
    }
    assert_eq!(baked.shell("stat -c %a disk.raw"), "600\n");
}

#[test]
#[ignore = "test-full"]
fn a_later_sysctl_file_cannot_turn_forwarding_off_unnoticed() {
    let (_turn, _base, folder) = (turn(), &*IMAGE, folder());
    write(folder.path().join("site/etc/sysctl.d/99-site.conf"), "net.ipv4.ip_forward = 0\n");
    let mut command = bake(&folder.path().join("out"));
    command.arg("--overlay").arg(folder.path().join("site"));
    command.fails(2, &["turns IP forwarding off", "/etc/sysctl.d/99-site.conf:1:"]);
}
