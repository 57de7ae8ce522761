//! `kbake diff`, on small disks that the host's e2fsprogs make.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use kbake_common::digest::Digest;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::images::rig::shell;
use crate::support::{Run, folder, kbake, result, write};

const TREE: &str = "
    mkdir -p etc/empty var/lib/dpkg
    echo same | tee etc/same etc/gone etc/secret etc/turns etc/grows >/dev/null
    head -c 300000 /dev/zero >etc/large
    ln -s same etc/link; ln -s /nowhere etc/dangling; ln -s / etc/loop; mkfifo etc/pipe";

/// Makes an image's folder. `packages` are `NAME VERSION ARCHITECTURE STATE`, `script` changes the
/// tree, and `requests` are debugfs's.
pub(crate) fn image(
    path: &Path,
    kubernetes: &str,
    packages: &[&str],
    script: &str,
    requests: &str,
) {
    let entry = |line: &&str| {
        let [name, version, architecture, state] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}");
        };
        format!(
            "Package: {name}\nStatus: install ok {state}\nArchitecture: {architecture}\n\
             Version: {version}\nConffiles:\n /etc/a 0\nDescription: one\n two\n .\n\n"
        )
    };
    write(path.join("status"), packages.iter().map(entry).collect::<String>());
    write(path.join("requests"), requests);
    shell(
        path,
        &format!(
            "umask 022; mkdir tree; cd tree; {TREE}; cat ../status >var/lib/dpkg/status; {script}
             cd ..; mke2fs -q -t ext4 -b 4096 -E offset=1048576 -d tree disk.raw 8M
             debugfs -w -f requests 'disk.raw?offset=1048576'; rm -r tree status requests"
        ),
    );
    let (digest, size) = Digest::of_file(&path.join("disk.raw")).unwrap();
    let description = json!({
        "format": 1, "kbake": "0.1.0", "created": "2025-01-01T00:00:00Z",
        "distro": "trixie", "architecture": "amd64", "kernel": "6.12", "user": "admin",
        "kubernetes": { "version": kubernetes },
        "runtime": { "name": "containerd", "version": "1.7.24" },
        "preloaded_images": [format!("a.example/proxy:{kubernetes}")],
        "hardware": { "boot_modes": ["bios", "uefi"], "ena": true, "nvme": true, "imdsv2": true },
        "disk": {
            "file": "disk.raw", "size": size, "digest": digest,
            "root": { "start": 1 << 20, "end": size }, "used": [{ "start": 0, "end": size }],
        },
    });
    write(path.join("image.json"), description.to_string());
}

fn two_images() -> TempDir {
    let folder = folder();
    let old = [
        "down 1:1 all installed",
        "kept 1 all installed",
        "purged 1 all installed",
        "up 1.9 amd64 installed",
    ];
    let new = [
        "down 2 all installed",
        "kept 1 all installed",
        "purged 1 all config-files",
        "up 1.10 amd64 installed",
        "up 1.10 i386 installed",
    ];
    image(
        &folder.path().join("a"),
        "v1.32.3",
        &old,
        ":",
        "sif /etc/secret uid 0\nsif /etc/secret gid 0",
    );
    let script = r"rm etc/gone etc/turns; mkdir etc/turns; echo more >>etc/grows
        printf x | dd of=etc/large bs=1 seek=299999 conv=notrunc; ln -sfn gone etc/link
        chmod 4750 etc/secret; touch -d 2001-01-01 etc/same; touch $'etc/\xc3\xa9\e[2J\n\xff'";
    let owner = "sif /etc/secret uid 70000\nsif /etc/secret gid 4";
    image(&folder.path().join("b"), "v1.32.4", &new, script, owner);
    folder
}

fn diff(folder: &TempDir, arguments: &str) -> Command {
    let mut command = kbake();
    command.current_dir(folder).arg("diff").args(arguments.split(' '));
    command
}

#[test]
fn every_kind_of_difference_is_shown_and_nothing_else() {
    let folder = two_images();
    let expected = r"CHANGE   IMAGE       BEFORE                   AFTER
changed  kubernetes  v1.32.3                  v1.32.4
removed  preload     a.example/proxy:v1.32.3  -
added    preload     -                        a.example/proxy:v1.32.4

CHANGE      PACKAGE  BEFORE  AFTER
downgraded  down     1:1     2
removed     purged   1       -
upgraded    up       1.9     1.10
added       up:i386  -       1.10

CHANGE       FILE
removed      /etc/gone
content      /etc/grows  (5 B -> 10 B)
content      /etc/large
target       /etc/link  (same -> gone)
mode, owner  /etc/secret  (0644 -> 4750, 0:0 -> 70000:4)
type         /etc/turns  (file -> folder)
added        /etc/é\u{1b}[2J\n\xff
content      /var/lib/dpkg/status  (";
    let (stdout, stderr) = diff(&folder, "a b").exits(1);
    assert!(stdout.starts_with(expected), "{stdout}");
    assert!(stderr.ends_with("The images differ: 4 packages, 8 files\n"), "{stderr}");

    let json = |call| serde_json::from_str::<Value>(&diff(&folder, call).exits(1).0).unwrap();
    let file = |mode, uid, gid| json!({ "type": "file", "size": 5, "digest": Digest::of("same\n"), "mode": mode, "uid": uid, "gid": gid });
    assert_eq!(
        json("a b --json")["files"][4],
        json!({ "name": "/etc/secret", "how": ["mode", "owner"], "before": file("0644", 0, 0), "after": file("4750", 70000, 4) })
    );
    let back = json("b a --json --no-files");
    assert_eq!(back["files"], Value::Null);
    assert_eq!(
        back["packages"][1],
        json!({ "name": "purged", "how": ["added"], "before": null, "after": "1" })
    );
}

#[test]
fn only_what_is_compared_decides_the_exit_status() {
    let folder = folder();
    for (name, script) in
        [("a", ":"), ("b", "touch -d 2001-01-01 etc/same"), ("c", "chmod 700 etc")]
    {
        image(&folder.path().join(name), "v1.32.3", &["a 1 all installed"], script, "");
    }
    assert_eq!(diff(&folder, "a b").succeeds(), "");
    assert_eq!(diff(&folder, "a c").exits(1).0, "CHANGE  FILE\nmode    /etc  (0755 -> 0700)\n");
    assert_eq!(diff(&folder, "a c --no-files").succeeds(), "");
}

#[test]
fn an_image_that_cannot_be_read_is_not_taken_for_a_difference() {
    let folder = two_images();
    diff(&folder, "a absent").fails(2, &["absent/image.json", "name a folder that"]);
    image(&folder.path().join("bare"), "v1.32.3", &[], "rm var/lib/dpkg/status", "");
    diff(&folder, "bare a").fails(2, &["bare/disk.raw", "/var/lib/dpkg/status"]);
    for damage in ["truncate -s 8M", "truncate -s 1100K", "truncate -s 0", "rm"] {
        shell(folder.path(), &format!("{damage} b/disk.raw"));
        diff(&folder, "a b").fails(2, &["root file system of b/disk.raw", "`sha256sum`"]);
    }
}

#[test]
fn the_second_disks_changelogs_name_the_fixes_and_a_downgrade_has_none() {
    let folder = folder();
    let script = r"mkdir -p usr/share/doc/other; ln -s other usr/share/doc/a
        printf 'a (%s) x; urgency=low\n * CVE-2025-000%s\n' 2 2 1 1 | gzip >usr/share/doc/a/changelog.gz";
    image(&folder.path().join("old"), "v1.32.3", &["a 1 all installed"], script, "");
    image(&folder.path().join("new"), "v1.32.3", &["a 2 all installed"], script, "");
    let shown = diff(&folder, "old new --no-files").exits(1).0;
    assert!(shown.ends_with("\nSOURCE  FIXES\na       CVE-2025-0002\n"), "{shown}");
    assert_eq!(result(&mut diff(&folder, "new old"), 1)["fixed"], json!([]));
}

#[test]
fn a_link_whose_target_is_longer_than_a_file_name_is_compared() {
    let folder = folder();
    let [a, b] = ["a", "b"].map(|name| {
        let target = name.repeat(300);
        let script = format!("ln -sfn {target} etc/link");
        image(&folder.path().join(name), "v1.32.3", &["a 1 all installed"], &script, "");
        target
    });
    let expected = format!("CHANGE  FILE\ntarget  /etc/link  ({a} -> {b})\n");
    assert_eq!(diff(&folder, "a b").exits(1).0, expected);
}

#[test]
fn extended_attributes_are_compared() {
    let folder = folder();
    // The long one does not fit in the inode, and gets a block.
    let long = format!("ea_set /etc/same user.note {}", "x".repeat(900));
    let capability = "ea_set /etc/secret security.capability";
    for (name, requests) in
        [("a", format!("{capability} one")), ("b", format!("{capability} two\n{long}"))]
    {
        image(&folder.path().join(name), "v1.32.3", &["a 1 all installed"], ":", &requests);
    }
    let expected = "CHANGE  FILE\nxattrs  /etc/same  (none -> user.note)\nxattrs  /etc/secret\n";
    assert_eq!(diff(&folder, "a b").exits(1).0, expected);
    let secret = &result(&mut diff(&folder, "a b"), 1)["files"][1];
    assert_eq!(secret["after"]["xattrs"], json!({ "security.capability": "74776f" }));
}

#[test]
fn two_locks_are_compared_without_their_disks() {
    let folder = folder();
    let text = include_str!("../releases/0.1.0/stored/kbake.lock");
    let mut lock: Value = serde_json::from_str(text).unwrap();
    lock["inputs"]["overlay 1"] = json!(Digest::of("other"));
    let package = &mut lock["packages"]["batches"][0][0];
    package["version"] = json!("99:1");
    let name = package["name"].as_str().unwrap().to_owned();
    write(folder.path().join("old"), text);
    write(folder.path().join("new"), lock.to_string());

    assert_eq!(diff(&folder, "old old").succeeds(), "");
    let (pipe, mut writer) = std::io::pipe().unwrap();
    std::thread::spawn(move || writer.write_all(text.as_bytes()));
    let found = result(diff(&folder, "/dev/stdin new").stdin(pipe), 1);
    assert_eq!([&found["facts"][0]["name"], &found["packages"][0]["name"]], ["overlay 1", &name]);
    assert_eq!(found["packages"][0]["how"], json!(["upgraded"]));
}
