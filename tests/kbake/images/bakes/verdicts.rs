//! `kbake verify` on images that must not pass.

use std::path::Path;

use serde_json::Value;

use super::trixie::IMAGE;
use super::turn;
use crate::images::rig::disk::Baked;
use crate::images::rig::{folder, write};
use crate::support::{Run, kbake};

#[track_caller]
pub(super) fn verify(image: &Path, options: &[&str], status: i32) -> Value {
    let (stdout, _) = kbake().args(["verify", "--json"]).arg(image).args(options).exits(status);
    serde_json::from_str(&stdout).unwrap()
}

/// The checks that failed, each as `STAGE: NAME: DETAIL`.
pub(super) fn failed(verdict: &Value) -> String {
    let checks =
        verdict["checks"].as_array().unwrap().iter().filter(|check| check["passed"] == false);
    checks
        .map(|check| {
            ["stage", "name", "detail"].map(|key| check[key].as_str().unwrap()).join(": ") + "\n"
        })
        .collect()
}

#[test]
fn an_image_with_an_identity_fails_and_the_files_are_named() {
    let (_turn, baked, folder) = (turn(), &*IMAGE, folder());
    baked.shell(&format!("cp * '{}'", folder.path().display()));
    let copy = Baked::open(folder.path());
    write(folder.path().join("id"), "0123456789abcdef0123456789abcdef\n");
    let edits =
        "rm /etc/machine-id\\nwrite id /etc/machine-id\\nwrite id /etc/ssh/ssh_host_rsa_key\\n";
    copy.shell(&format!("printf '{edits}' | debugfs -w {}", copy.root()));

    let (table, _) =
        kbake().current_dir(&copy.folder).args(["verify", ".", "--junit=junit.xml"]).exits(1);
    let junit = fs_err::read_to_string(copy.folder.join("junit.xml")).unwrap();
    assert!(junit.contains(r#"failures="3""#), "{junit}");
    for cause in [
        "has changed since it was baked",
        "share /etc/machine-id",
        "share /etc/ssh/ssh_host_rsa_key",
    ] {
        assert!(table.contains(cause) && junit.contains(cause), "no {cause} in {table}");
    }
    kbake()
        .arg("verify")
        .arg(folder.path().join("absent"))
        .fails(2, &["image.json", "kbake image"]);
}

#[test]
fn a_boot_that_takes_too_long_ends_with_the_console_and_its_log() {
    let (_turn, baked, folder) = (turn(), &*IMAGE, folder());
    let image = baked.linked_into(folder.path());
    let verdict = verify(&image, &["--timeout=1s", "--firmware=uefi"], 1);
    let failures = failed(&verdict);
    assert!(
        failures.starts_with(
            "first boot: it comes up: it had not finished after 1 s; the console ends"
        ),
        "{failures}"
    );
    let log = fs_err::read(verdict["console_log"].as_str().unwrap()).unwrap();
    assert!(log.starts_with(b"--- first boot\n"));
}

/// Has no KVM. Its guest prints `$OOPS` and panics in the first `$FAILURES` boots, and then passes.
const QEMU: &str = r#"#!/bin/bash
[[ $* != *'-accel kvm'* ]] || exit 1
echo "$*" >>boots
if (($(wc -l <boots) <= FAILURES)); then printf '%s\nKernel panic\n' "$OOPS"; exit; fi
[[ $* =~ id=kbake-report,path=([^ ]+) ]]
echo end >"${BASH_REMATCH[1]}"
"#;

#[test]
fn one_boot_is_by_bios_and_one_by_uefi_unless_a_firmware_is_named() {
    let (_turn, baked) = (turn(), &*IMAGE);
    let cases: [(&[&str], _); 3] = [
        (&[], [false, true]),
        (&["--firmware=bios"], [false, false]),
        (&["--firmware=uefi"], [true, true]),
    ];
    for (options, expected) in cases {
        let folder = folder();
        write(folder.path().join("qemu-system-x86_64"), QEMU);
        let mut verify = kbake();
        verify
            .current_dir(&folder)
            .arg("verify")
            .arg(baked.linked_into(folder.path()))
            .args(options);
        verify.env("PATH", format!("{}:/usr/bin:/bin", folder.path().display()));
        verify.env("FAILURES", "0").succeeds();

        let calls = fs_err::read_to_string(folder.path().join("boots")).unwrap();
        let by_uefi = Vec::from_iter(calls.lines().map(|call| call.contains("if=pflash")));
        assert_eq!(by_uefi, expected, "{calls}");
    }
}

#[test]
fn only_the_emulators_known_race_earns_one_more_try() {
    let (_turn, baked) = (turn(), &*IMAGE);
    let race = "Oops: int3: 0000 [#1] PREEMPT SMP NOPTI";
    let stall = "rcu: rcu_sched kthread starved for 15755 jiffies!";
    for (oops, failures, status, boots) in
        [(race, 1, 0, 3), (stall, 1, 0, 3), (race, 9, 1, 2), ("Oops", 1, 1, 1)]
    {
        let folder = folder();
        write(folder.path().join("qemu-system-x86_64"), QEMU);
        let mut verify = kbake();
        verify.current_dir(&folder).arg("verify").arg(baked.linked_into(folder.path()));
        verify.env("PATH", format!("{}:/usr/bin:/bin", folder.path().display()));
        let (_, said) =
            verify.env("OOPS", oops).env("FAILURES", failures.to_string()).exits(status);

        assert_eq!(said.contains("a known fault of QEMU"), oops != "Oops", "{said}");
        let calls = fs_err::read_to_string(folder.path().join("boots")).unwrap();
        assert_eq!(calls.lines().count(), boots, "{calls}");
        assert!(calls.lines().skip(1).all(|call| call.contains("-smp 1 ")), "{calls}");
    }
}
