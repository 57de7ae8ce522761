//! What packages' scripts and the user's own are given: answers, values, secrets and shims.

use std::path::Path;
use std::process::Command;

use kbake_common::digest::Digest;
use serde_json::Value;

use super::trixie::{IMAGE, bake};
use super::turn;
use crate::images::rig::disk::Baked;
use crate::images::rig::{archive, folder, shell, write};
use crate::support::{Run, scratch};

const UNIT: &str = "[Service]\nExecStart=/bin/true\n[Install]\nWantedBy=multi-user.target\n";
const PREINST: &str =
    "#!/bin/sh -e\n. /usr/share/debconf/confmodule\ndb_get agent/eula\n[ $RET = true ]\n";
const POSTINST: &str = r#"#!/bin/sh -e
test -e /etc/dkms/agent.conf
depmod -a
modprobe dummy
systemctl enable --now agent

# The first call starts the helper's server. The others keep their status, output and environment.
for action in unmask enable; do deb-systemd-helper $action helped.service; done
test -S /run/kbake/deb-systemd-helper.socket
test "$(deb-systemd-helper is-enabled helped.service 2>&1; echo $?)" = "$(printf 'enabled\n0')"
test "$(deb-systemd-helper debian-installed other.service || echo $?)" = 1
DPKG_MAINTSCRIPT_PACKAGE= deb-systemd-helper enable helped.service 2>&1 | grep 'not called from dpkg'
"#;

const SCRIPT: &str = r#"
set -x
echo "$KBAKE_DISTRO $KBAKE_ARCH $KBAKE_KUBERNETES $KBAKE_KERNEL $(uname -sr)" >/etc/told
test -n "$(cat /run/secrets/token)"
wc -c </run/secrets/token >/etc/length
cp /run/secrets/token /var/tmp
dpkg --install /tmp/late.deb
touch "$(printf '/etc/odd\377')"
"#;

/// The packages of the image's SBOM, as `NAME VERSION`.
pub(super) fn in_sbom(baked: &Baked) -> Vec<String> {
    let sbom: Value = serde_json::from_str(&baked.shell("cat sbom.spdx.json")).unwrap();
    let line =
        |it: &Value| ["name", "versionInfo"].map(|key| it[key].as_str().unwrap_or("")).join(" ");
    sbom["packages"].as_array().unwrap().iter().map(line).collect()
}

/// Writes a secret that no earlier run can have left in the cache, and returns it.
fn new_secret(folder: &Path) -> String {
    let secret = Digest::of(folder.as_os_str().as_encoded_bytes()).hex();
    write(folder.join("token"), format!("{secret}\n"));
    secret
}

fn bake_with_secret(folder: &Path, script: &str) -> Command {
    let mut command = bake(&folder.join("out"));
    command.args(["--size=fit", "--no-source", "--run"]).arg(write(folder.join("script"), script));
    command.arg(format!("--secret=token={}", folder.join("token").display()));
    command
}

#[test]
fn scripts_get_their_answers_values_and_secrets_and_the_lock_pins_all_but_the_secrets() {
    let (_turn, _base, folder) = (turn(), &*IMAGE, folder());
    let (path, secret) = (folder.path(), new_secret(folder.path()));
    let files = [
        (
            "DEBIAN/templates",
            "Template: agent/eula\nType: boolean\nDefault: false\nDescription: Accept?\n",
        ),
        ("DEBIAN/preinst", PREINST),
        ("DEBIAN/postinst", POSTINST),
        ("usr/lib/systemd/system/agent.service", UNIT),
        ("usr/lib/systemd/system/helped.service", UNIT),
    ];
    write(path.join("agent.deb"), archive::deb("agent 1; Pre-Depends: debconf", &files));
    write(path.join("answers"), "agent agent/eula boolean true\r\n");
    write(path.join("site/etc/dkms/agent.conf"), "");
    write(path.join("site/etc/region.j2"), "{{ site.region }}");
    write(path.join("site/tmp/late.deb"), archive::deb("late 7", &[]));
    let bake = |region: &str| {
        let mut command = bake_with_secret(path, SCRIPT);
        for (flag, name) in
            [("--deb", "agent.deb"), ("--debconf", "answers"), ("--overlay", "site")]
        {
            command.arg(flag).arg(path.join(name));
        }
        command.arg(format!("--set=site.region={region}"));
        command
    };
    let (_, said) = bake("north").arg("--verbose").exits(0);

    let baked = Baked::open(&path.join("out"));
    let kernel = &baked.image.kernel;
    assert_eq!(baked.read("/etc/told"), format!("trixie amd64 v1.32.3 {kernel} Linux {kernel}\n"));
    assert_eq!([baked.read("/etc/region"), baked.read("/etc/length")], ["north", "65\n"]);
    for unit in ["agent", "helped"] {
        let link = format!("/etc/systemd/system/multi-user.target.wants/{unit}.service");
        assert!(baked.stat(&link).is_some(), "{link}");
    }
    let listed = in_sbom(&baked);
    for entry in [r"/etc/odd\xff ", "late 7"] {
        assert!(listed.contains(&entry.into()), "{entry}");
    }

    assert!(!baked.shell("cat sbom.spdx.json").contains(&Digest::of("north").hex()));
    assert!(said.contains("+ test -n [secret]") && !said.contains(&secret), "{said}");
    let (cache, digest) = (scratch().join("cache"), Digest::of(format!("{secret}\n")).hex());
    let search = format!(
        "find out token '{}' -type f ! -ctime +0 -newer script -o -name token | xargs grep -lF -e {secret} -e {digest}",
        cache.display()
    );
    assert_eq!(shell(path, &search), "token\n");

    let lock = format!("--lock={}", path.join("out").display());
    bake("north").args([&lock, "--dry-run"]).succeeds();
    write(path.join("answers"), "agent agent/eula boolean false");
    bake("south").arg(lock).fails(2, &["the values of the templates", "the debconf answers"]);
}

#[test]
fn a_bake_that_copies_a_secret_fails() {
    let (_turn, _base, folder) = (turn(), &*IMAGE, folder());
    let secret = new_secret(folder.path());
    let mut command =
        bake_with_secret(folder.path(), "echo \"key: $(cat /run/secrets/token)\" >/etc/agent");
    let said = command.fails(1, &["/etc/agent in the image holds the secret token"]);
    assert!(!said.contains(&secret) && !folder.path().join("out/disk.raw").exists());
}

#[test]
fn on_request_a_failed_script_leaves_the_user_in_its_tree() {
    let (_turn, _base, folder) = (turn(), &*IMAGE, folder());
    new_secret(folder.path());
    let typed =
        write(folder.path().join("typed"), "cat /etc/so-far; echo $KBAKE_ARCH; ls /run/secrets");
    let mut command = bake_with_secret(folder.path(), "echo half >/etc/so-far; false");
    command.arg("--shell-on-failure").stdin(std::fs::File::open(typed).unwrap());
    let (printed, said) = command.exits(1);
    assert_eq!(printed, "half\namd64\ntoken\n");
    assert!(said.contains("error: the script"), "{said}");
}
