//! One lock gives one disk, whatever else has changed.

use std::path::Path;

use serde_json::Value;

use super::turn;
use crate::images::rig::account::Account;
use crate::images::rig::site::Site;
use crate::images::rig::{containers, folder, real_kubernetes, shell, write};
use crate::support::{Run, host_mirror, kbake};
use crate::transfers::rig::registry::{Registry, crane};

/// The shared image's packages, so that the first bake finds them installed in the cache.
const OWN: [&str; 5] = [
    "--kubernetes=kubernetes.tar.gz",
    "--deb=own.deb",
    "--overlay=overlay",
    "--run=script",
    "--output=out",
];

/// Pushes an image for two platforms, of which a pull by tag learns more than one by digest.
fn publish(folder: &Path, name: &str, label: &str) {
    containers::oci_layout(&folder.join("app"), name);
    crane().arg("push").arg(folder.join("app")).arg(name).succeeds();
    crane().args(["mutate", "--label", label, name]).succeeds();
    crane().args(["index", "append", "--manifest", name, "--tag", name]).succeeds();
}

#[test]
#[ignore = "test-full"]
fn another_user_on_another_machine_gets_the_same_bytes_after_the_mirror_has_moved_on() {
    let (_turn, account, registry, work) = (turn(), Account::create(), Registry::start(), folder());
    let (first, open) = (work.path(), tempfile::tempdir().unwrap());
    let image = registry.image("app:1");
    publish(first, &image, "build=1");
    for folder in [first, open.path()] {
        fs_err::copy(real_kubernetes(), folder.join("kubernetes.tar.gz")).unwrap();
        write(folder.join("own.deb"), super::trixie::own_deb());
        write(folder.join("overlay/usr/local/bin/own"), "#!/bin/sh\n");
        write(folder.join("overlay/kbake-overlay.toml"), "private = false");
        write(
            folder.join("script"),
            "setcap cap_net_raw+p /usr/local/bin/own\nuseradd --system own",
        );
    }
    let mut bake = kbake();
    bake.current_dir(first)
        .arg("image")
        .args(OWN)
        .args(["--package=lvm2", "--package=libcap2-bin"]);
    bake.args(["--preload", &image]).succeeds();
    let text = fs_err::read_to_string(first.join("out/kbake.lock")).unwrap();
    write(open.path().join("kbake.lock"), &text);

    // The tag has moved, the mirror has no Release, and only the snapshots still have sudo.
    publish(first, &image, "build=2");
    let site = Site::start();
    site.otherwise(|path| {
        let (place, file) = path.split_once("/pool/")?;
        let archive = if place.contains("-security") { "-security" } else { "" };
        (place.starts_with("/past/") == file.contains("/sudo_"))
            .then(|| host_mirror::fetch(&format!("{archive}/pool/{file}")))?
    });
    let program = Account::share(open.path());
    let elsewhere = "hostname elsewhere; exec taskset --cpu-list 0 \"$@\"";
    let mut bake = account.command_under(&["unshare", "--uts", "sh", "-c", elsewhere, "-"]);
    bake.args([
        "TZ=Asia/Kolkata",
        "LC_ALL=tr_TR.UTF-8",
        "LANG=de_DE",
        "SOURCE_DATE_EPOCH=1000000000",
    ]);
    bake.arg(format!("KBAKE_SNAPSHOT_URL={}", site.url("/past")));
    bake.args(["/bin/sh", "-c", "umask 077; /bin/cp -r \"$0\"/* .; exec \"$@\""]).arg(open.path());
    bake.arg(program).args(["image", "--lock=kbake.lock"]).args(OWN);
    for archive in ["debian", "debian-security"] {
        bake.arg(format!("--mirror={archive}={}", site.url(&format!("/{archive}"))));
    }
    bake.succeeds();

    assert!(site.requests("/dists/").is_empty());
    let lock: Value = serde_json::from_str(&text).unwrap();
    let released: jiff::Timestamp = lock["released"].as_str().unwrap().parse().unwrap();
    let day =
        (released + jiff::SignedDuration::from_hours(24)).strftime("/%Y%m%dT%H%M%SZ/").to_string();
    assert!(matches!(&site.requests("/past/")[..], [only] if only.path.contains(&day)));
    // `cmp` would read 16 GiB, and this reads what differs from zero.
    let theirs = format!("/home/{}/out", account.name());
    shell(
        first,
        &format!("sudo qemu-img compare -f raw -F raw out/disk.raw {theirs}/disk.raw >&2"),
    );
    shell(first, &format!("sudo diff out/SHA256SUMS {theirs}/SHA256SUMS >&2"));
}
