//! `kbake.lock`, and baking from one.

use std::path::{Path, PathBuf};
use std::process::Command;

use kbake_common::digest::Digest;
use serde_json::{Value, json};

use super::trixie::{IMAGE, again};
use super::turn;
use crate::images::rig::site::Site;
use crate::images::rig::{folder, shell, write};
use crate::support::{Run, scratch, tools};

fn lock() -> Value {
    serde_json::from_slice(&fs_err::read(IMAGE.folder.join("kbake.lock")).unwrap()).unwrap()
}

fn packages(lock: &mut Value) -> impl Iterator<Item = &mut Value> {
    let batches = lock["packages"]["batches"].as_array_mut().unwrap();
    batches.iter_mut().flat_map(|batch| batch.as_array_mut().unwrap())
}

fn edited(folder: &Path, edit: impl FnOnce(&mut Value)) -> PathBuf {
    let mut lock = lock();
    edit(&mut lock);
    write(folder.join("edited.lock"), lock.to_string())
}

fn dry_run(lock: &Path) -> Command {
    let mut command = again(Path::new("unused"));
    command.arg("--lock").arg(lock).arg("--dry-run");
    command
}

#[test]
fn the_lock_pins_what_is_in_the_image_and_names_no_mirror_or_path() {
    let (_turn, baked, mut lock) = (turn(), &*IMAGE, lock());
    let status = baked.read("/var/lib/dpkg/status");
    let field = |paragraph: &str, name| {
        paragraph.lines().find_map(|line| line.strip_prefix(name)).map(Value::from)
    };
    let mut installed: Vec<_> = status
        .split("\n\n")
        .filter_map(|it| field(it, "Package: ").zip(field(it, "Version: ")))
        .collect();
    let mut locked: Vec<_> =
        packages(&mut lock).map(|it| (it["name"].clone(), it["version"].clone())).collect();
    for list in [&mut installed, &mut locked] {
        list.sort_by_key(|(name, _)| name.to_string());
    }
    assert_eq!(installed, locked);

    let kubelet =
        baked.shell(&format!("debugfs -R 'cat /usr/bin/kubelet' {} | sha256sum", baked.root()));
    assert_eq!(
        lock["kubernetes"]["binaries"]["kubelet"]["digest"],
        format!("sha256:{}", &kubelet[..64])
    );
    assert_eq!(lock["time"], json!(baked.image.created));
    let text = lock.to_string();
    assert!(!text.contains("://") && !text.contains(scratch().to_str().unwrap()));
}

#[test]
fn a_lock_that_does_not_fit_says_what_differs() {
    let (_turn, baked, folder) = (turn(), &*IMAGE, folder());
    let script = write(folder.path().join("script"), "true");
    let cases: [(&[&str], &str); 7] = [
        (&["--distro=bookworm"], "--distro: the lock has trixie, and the request has bookworm"),
        (&["--size=9GiB"], "--size: the lock has 8"),
        (&["--package=jq"], "--package jq: only the request has it"),
        (&["--run", script.to_str().unwrap()], "script 2: only the request has it"),
        (
            &["--preload=registry.example/new:1"],
            "--preload registry.example/new:1: only the request",
        ),
        (&["--no-source"], "Kubernetes' source: only the lock has it"),
        (&["--containerd=2.2.2"], "--containerd: the lock has none"),
    ];
    for (arguments, phrase) in cases {
        dry_run(&baked.folder).args(arguments).fails(2, &["does not fit", phrase]);
    }
    let other = json!(Digest::of("other"));
    for (pointer, value, phrase) in [
        ("/inputs/overlay 1", &other, "overlay 1: the content differs"),
        ("/inputs/the recipe", &other, "the recipe: the content differs"),
        ("/debs/own", &other, "--deb own: the content differs"),
        ("/kubernetes/binaries/kubelet/digest", &other, "kubelet: the content differs"),
        (
            "/kubernetes/version",
            &json!("v1.32.2"),
            "the lock has v1.32.2, and the request has v1.32.3",
        ),
        ("/images/0/blob/digest", &other, "kube-proxy-amd64:v1.32.3: the content differs"),
        ("/format", &json!(2), "upgrade kbake"),
        ("/packages", &json!([]), "is damaged"),
    ] {
        let lock =
            edited(folder.path(), |lock| *lock.pointer_mut(pointer).unwrap() = value.clone());
        dry_run(&lock).fails(2, &[phrase]);
    }

    // Another kbake has other built-in recipes, and must still bake the lock.
    let older = edited(folder.path(), |lock| {
        (lock["kbake"], lock["inputs"]["the recipe"]) = (json!("0.0.1"), other);
    });
    assert!(dry_run(&older).exits(0).1.contains("the lock is from kbake 0.0.1"));
}

#[test]
fn a_lock_reads_no_release_and_an_update_lists_the_changes() {
    let (_turn, baked, folder, empty) = (turn(), &*IMAGE, folder(), Site::start());
    let mirrors =
        ["debian", "debian-security"].map(|it| format!("--mirror={it}={}", empty.url("")));
    dry_run(&baked.folder).args(&mirrors).succeeds();
    assert!(empty.requests("").is_empty());

    let update = |lock: &Path| {
        let mut command = dry_run(lock);
        command.arg("--update=packages");
        command
    };
    update(&baked.folder).args(&mirrors).fails(1, &["InRelease"]);
    assert!(update(&baked.folder).succeeds().contains("No package has changed"));

    let mut today = Value::Null;
    let stale = edited(folder.path(), |lock| {
        let sudo = packages(lock).find(|it| it["name"] == "sudo").unwrap();
        today = std::mem::replace(&mut sudo["version"], json!("1.0"));
    });
    let (stdout, _) = update(&stale).arg("--json").exits(1);
    let summary: Value = serde_json::from_str(&stdout).unwrap();
    assert_eq!(summary["changes"], json!([{ "package": "sudo", "from": "1.0", "to": today }]));
    assert_eq!(summary["kubernetes"], "v1.32.3");
}

#[test]
fn offline_gives_the_same_image_with_no_socket_and_only_a_changed_one_is_baked_again() {
    let (_turn, baked, folder) = (turn(), &*IMAGE, folder());
    let (output, trace) = (folder.path().join("out"), folder.path().join("trace"));
    // Whether kbake baked, and whether it opened a socket to the network.
    let bake = |arguments: &[&str]| {
        let mut kbake = again(&output);
        kbake.args(arguments).arg("--json");
        let mut traced = Command::new("strace");
        traced
            .args(["--follow-forks", "--detach-on=execve", "--trace=socket", "--output"])
            .arg(&trace);
        crate::support::isolate(&mut traced).current_dir(kbake.get_current_dir().unwrap());
        let stdout = traced.arg(kbake.get_program()).args(kbake.get_args()).succeeds();
        let unchanged = serde_json::from_str::<Value>(&stdout).unwrap()["unchanged"] == true;
        (!unchanged, fs_err::read_to_string(&trace).unwrap().contains("AF_INET"))
    };
    let locked = format!("--lock={}", baked.folder.display());

    assert_eq!(bake(&["--offline", &locked, "--format=raw,qcow2"]), (true, false));
    shell(&output, "qemu-img check disk.qcow2; qemu-img compare disk.raw disk.qcow2");
    shell(&output, "grep -v disk.raw SHA256SUMS | sha256sum -c | grep qcow2");
    let sums = |folder| shell(folder, "grep -v -e qcow2 -e image.json SHA256SUMS");
    assert_eq!(sums(&output), sums(&baked.folder));

    let pulled =
        format!("--preload={}", lock()["pulled"].as_object().unwrap().keys().next().unwrap());
    assert_eq!(bake(&["--offline", &pulled, "--format=raw,qcow2"]), (false, false));
    assert_eq!(bake(&[&locked, "--update=packages", "--format=raw,qcow2"]), (false, true));

    // Damage to the output, and to the cache's copy of kubelet.
    let kubelet =
        lock()["kubernetes"]["binaries"]["kubelet"]["digest"].as_str().unwrap()[7..].to_owned();
    for file in [output.join("disk.raw"), scratch().join("cache/v1/blobs").join(kubelet)] {
        shell(&output, &format!("echo damage | dd of='{}' conv=notrunc seek=9000", file.display()));
    }
    assert_eq!(bake(&[&locked]), (true, false));
    assert_eq!(shell(&output, "ls; cat SHA256SUMS"), baked.shell("ls; cat SHA256SUMS"));
}

#[test]
fn offline_with_an_empty_cache_names_the_remedy() {
    let (_turn, baked, cache) = (turn(), &*IMAGE, folder());
    let mut bake = dry_run(&baked.folder);
    bake.arg("--offline").env("KBAKE_CACHE_DIR", cache.path());
    bake.fails(1, &["is not in the cache", "without --offline"]);
}

#[test]
fn the_sbom_lists_everything_and_is_valid_spdx() {
    let (_turn, baked, folder, mut lock) = (turn(), &*IMAGE, folder(), lock());
    let path = baked.folder.join("sbom.spdx.json");
    let mut sbom: Value = serde_json::from_slice(&fs_err::read(&path).unwrap()).unwrap();
    let listed = sbom["packages"].as_array().unwrap();
    let find = |name: &str| listed.iter().find(|it| it["name"] == name).expect(name);
    let purl = |name| find(name)["externalRefs"][0]["referenceLocator"].as_str().unwrap();
    for package in packages(&mut lock) {
        let hash = &find(package["name"].as_str().unwrap())["checksums"][0]["checksumValue"];
        assert_eq!(hash, &package["digest"].as_str().unwrap()[7..]);
    }
    assert!(purl("libstdc++6").starts_with("pkg:deb/debian/libstdc%2B%2B6@"));
    assert_eq!(purl("kubelet"), "pkg:golang/k8s.io/kubernetes@v1.32.3#cmd/kubelet");
    assert!(purl("registry.k8s.io/pause").starts_with("pkg:oci/pause?"));
    assert!(find("bash")["licenseDeclared"].as_str().unwrap().contains("GPL-3.0-or-later"));
    assert_eq!(find("own")["licenseDeclared"], "NOASSERTION");
    for file in ["/etc/own/version", "/etc/own/from-script"] {
        assert_eq!(find(file)["checksums"][0]["checksumValue"], Digest::of(baked.read(file)).hex());
    }
    assert!(
        !listed.iter().any(|it| it["name"] == "/usr/bin/bash" || it["name"] == "/usr/bin/kubelet")
    );

    let validate = |path: &Path| {
        let mut validator = Command::new(tools().join("locks/venv/bin/pyspdxtools"));
        validator.arg("--infile").arg(path).output().unwrap()
    };
    let verdict = validate(&path);
    assert!(verdict.status.success(), "{}", String::from_utf8_lossy(&verdict.stderr));
    sbom["packages"].as_array_mut().unwrap().truncate(1);
    assert!(
        !validate(&write(folder.path().join("bad.spdx.json"), sbom.to_string())).status.success()
    );
}
