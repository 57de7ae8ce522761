//! `kbake doctor`. Each fault is made in namespaces of the test's own, so the host does not change.

use std::process::Command;

use serde_json::Value;

use crate::images::rig::archive::Signer;
use crate::images::rig::tiny::{SUITE, Tiny};
use crate::support::{Run, confined, isolate, kbake};

/// A stand-in for QEMU. It prints a version, and exits with `$KVM` when asked to use KVM, so that
/// no test depends on the host's KVM.
const QEMU: &str = "#!/bin/sh
[ \"$1\" != --version ] || exec echo 'QEMU emulator version 9.9 (a stand-in)'
exit ${KVM:-0}";

fn tiny() -> Tiny {
    let tiny = Tiny::new();
    tiny.write("bin/qemu-system-x86_64", QEMU);
    tiny.write("meminfo", "MemAvailable: 9000000 kB\nSwapFree: 0 kB\n");
    tiny
}

fn doctor<'a>(tiny: &Tiny, command: &'a mut Command) -> &'a mut Command {
    let path = format!("{}/bin:{}", tiny.path().display(), std::env::var("PATH").unwrap());
    isolate(command).current_dir(tiny.path()).args(["doctor", "--distro=tiny.toml"]);
    command.env("PATH", path).env("KBAKE_KUBERNETES_URL", tiny.site.url(""))
}

/// Asserts a check's health, that it says each of `phrases`, and that the exit status follows.
#[track_caller]
pub(crate) fn assert_finds(command: &mut Command, name: &str, health: &str, phrases: &[&str]) {
    let output = command.arg("--json").output().unwrap();
    let report: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let checks = report["checks"].as_array().unwrap();
    let check = checks.iter().find(|check| check["name"] == name).expect(name);
    assert_eq!(check["health"], health, "{check}");
    assert_eq!(check["remedies"].as_array().unwrap().is_empty(), health == "ok", "{check}");
    for phrase in phrases {
        assert!(check.to_string().contains(phrase), "no {phrase:?} in {check}");
    }
    let failed = checks.iter().any(|check| check["health"] == "failed");
    assert_eq!((output.status.code(), &report["passed"]), (Some(failed.into()), &(!failed).into()));
}

#[test]
fn a_machine_that_can_bake_passes_despite_a_warning() {
    let tiny = tiny();
    let output = doctor(&tiny, &mut kbake()).env("KVM", "1").output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let rows: Vec<_> =
        text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for row in [
        "ok namespaces a sandbox starts",
        &format!("ok mirror of main signed and current at {}", tiny.site.url("/debian")),
        "ok QEMU QEMU emulator version 9.9",
        "warning KVM see below",
    ] {
        assert!(rows.iter().any(|it| it == row), "no {row:?} in:\n{text}");
    }
    assert!(text.contains("so each boot takes minutes\n  hint: "), "{text}");
    // Allow a warning for memory and disk space, since other tests are using them.
    let mut failed = rows.iter().filter(|row| row.starts_with("FAILED")).peekable();
    assert_eq!(output.status.success(), failed.peek().is_none());
    assert!(failed.all(|row| ["memory", "cache", "output"].iter().any(|it| row.contains(it))));
    assert!(!tiny.path().join("out").exists());
}

#[test]
fn a_kvm_that_gets_through_the_bios_but_crawls_is_not_used() {
    // The real QEMU, which emulates where it is asked for KVM, at full speed or at 16 MHz.
    for (brake, health) in [("", "ok"), ("-icount shift=6,align=on", "warning")] {
        let tiny = tiny();
        let words = r#"set -- "${@/#kvm/tcg}"; set -- "${@/#host/max}""#;
        let qemu = format!("#!/bin/bash\n{words}; exec /usr/bin/qemu-system-x86_64 \"$@\" {brake}");
        tiny.write("bin/qemu-system-x86_64", &qemu);
        assert_finds(doctor(&tiny, &mut kbake()), "KVM", health, &[]);
    }
}

#[test]
fn each_fault_of_the_machine_is_found_with_its_remedy() {
    let tiny = tiny();
    tiny.write("little", "MemAvailable: 1048576 kB\nSwapFree: 524288 kB\n");
    tiny.write("ids", "ann:100000:65536\n54321:200000:65536\n");
    tiny.write("broken/qemu-img", "#!/bin/sh\necho no libglib >&2; exit 127");
    let small = |size| format!("mkdir -p small; mount -t tmpfs -o size={size} none small");
    let stranger = |id| {
        format!(
            "mount --bind ids /etc/subuid; mount --bind ids /etc/subgid; unset USER
             exec unshare --map-user={id} --map-group={id} \"$@\""
        )
    };
    let hide = |name| format!("mount --bind /dev/null /usr/bin/{name}; PATH=/usr/bin");
    let limited = "mount --bind meminfo /proc/meminfo; mount -t tmpfs none /sys/fs/cgroup
                   echo 1073741824 >/sys/fs/cgroup/memory.max";
    let cases: [(&str, &str, &[&str]); 13] = [
        (
            "echo 0 >/proc/sys/user/max_pid_namespaces",
            "namespaces",
            &["allows no more", "--privileged"],
        ),
        (":", "namespaces", &["65536 ids"]),
        (&stranger(54322), "subordinate ids", &["--add-subuids 265536-331071"]),
        (&(hide("newuidmap") + ";" + &stranger(54321)), "subordinate ids", &["install uidmap"]),
        (
            &(small("1m") + "; export KBAKE_CACHE_DIR=small"),
            "cache",
            &["about 3 GiB", "KBAKE_CACHE_DIR"],
        ),
        ("export KBAKE_CACHE_DIR=tiny.toml", "cache", &["cannot set up the cache"]),
        (&(small("1m") + "; set -- \"$@\" -o small/a/b"), "output", &["about 2 GiB", "--output"]),
        (
            &(small("4g") + "; export KBAKE_CACHE_DIR=small; set -- \"$@\" -o small"),
            "output",
            &["GiB free", "about 5 GiB"],
        ),
        (&(small("4g,ro") + "; set -- \"$@\" -o small"), "output", &["cannot write to small"]),
        ("mount --bind little /proc/meminfo", "memory", &["1.5 GiB is available", "add swap"]),
        (limited, "memory", &["1 GiB is available", "memory limit"]),
        (&hide("qemu-system-x86_64"), "QEMU", &["is not installed", "apt-get install"]),
        ("PATH=$PWD/broken:$PATH", "QEMU", &["qemu-img failed: no libglib"]),
    ];
    for (setup, name, phrases) in cases {
        assert_finds(doctor(&tiny, &mut confined(setup)), name, "failed", phrases);
    }

    let no_firmware = "for it in /usr/share/OVMF /usr/share/edk2; do
                           if [ -d $it ]; then mount -t tmpfs none $it; fi; done";
    let cases = [
        (no_firmware, "UEFI firmware", "warning", "ovmf"),
        (":", "KVM", "ok", "runs a guest"),
        (&stranger(54321), "subordinate ids", "ok", "users from 200000"),
        (
            "mount --bind meminfo /proc/meminfo; mount -t tmpfs none /sys/fs/cgroup",
            "memory",
            "ok",
            "8.6 GiB",
        ),
        (&(small("4g") + "; set -- \"$@\" -o small"), "output", "ok", "4 GiB free"),
    ];
    for (setup, name, health, phrase) in cases {
        assert_finds(doctor(&tiny, &mut confined(setup)), name, health, &[phrase]);
    }
}

#[test]
fn a_mirror_that_is_down_forged_or_empty_is_found() {
    let (tiny, name) = (tiny(), "mirror of main");
    let down = "http://me:secret@127.0.0.1:9/debian";
    let phrases = ["\"http://127.0.0.1:9/debian: cannot connect", "--mirror main=URL"];
    assert_finds(doctor(&tiny, &mut kbake()).args(["--mirror", down]), name, "failed", &phrases);
    assert_finds(
        doctor(&tiny, &mut kbake()).env("KBAKE_KUBERNETES_URL", down),
        "Kubernetes' site",
        "warning",
        &["cannot connect", "KBAKE_KUBERNETES_URL"],
    );

    let path = format!("{SUITE}/InRelease");
    tiny.site.put(&path, Signer::new("never").sign(&tiny.release, "--clearsign"));
    assert_finds(doctor(&tiny, &mut kbake()), name, "failed", &["cannot be trusted"]);
    tiny.site.take(&path);
    assert_finds(doctor(&tiny, &mut kbake()), name, "failed", &["neither InRelease nor Release"]);
    doctor(&tiny, &mut kbake()).arg("--mirror=ftp://127.0.0.1:9").fails(2, &["--mirror is wrong"]);
}

#[test]
fn a_missing_helm_or_kustomize_is_a_warning_that_says_what_to_install() {
    let tiny = tiny();
    for (name, list, found, missing) in [
        ("Helm", "helm-4", "v4.", "needs `helm`"),
        ("kustomize", "kubernetes", "Kustomize", "or `kubectl`"),
    ] {
        let programs = crate::support::tools().join(list).join("bin");
        assert_finds(doctor(&tiny, &mut kbake()).env("PATH", programs), name, "ok", &[found]);
        assert_finds(
            doctor(&tiny, &mut kbake()).env("PATH", "/nowhere"),
            name,
            "warning",
            &[missing, "install"],
        );
    }
}
