//! Images under firmware that enforces Secure Boot, with Microsoft's keys.

use super::trixie::IMAGE;
use super::turn;
use super::verdicts::{failed, verify};
use crate::images::rig::{folder, real_kubernetes};
use crate::support::{Run, kbake};

#[test]
fn an_unsigned_image_is_refused_by_the_firmware() {
    let (_turn, baked) = (turn(), &*IMAGE);
    let failures = failed(&verify(&baked.folder, &["--secure-boot"], 1));
    assert!(
        failures.starts_with("first boot: it comes up: the firmware refused the boot loader"),
        "{failures}"
    );
}

#[test]
#[ignore = "test-full"]
fn a_signed_image_boots_and_its_lock_keeps_it_signed() {
    let (_turn, work) = (turn(), folder());
    let bake = || {
        let mut command = kbake();
        command
            .current_dir(work.path())
            .args(["image", "--output=node", "--kubernetes"])
            .arg(real_kubernetes());
        command
    };
    bake().arg("--secure-boot").succeeds();
    let verdict = verify(&work.path().join("node"), &[], 0).to_string();
    assert_eq!(verdict.matches("the kernel says that Secure Boot is on").count(), 2, "{verdict}");
    assert!(bake().arg("--lock=node/kbake.lock").succeeds().starts_with("Already baked"));
    bake().args(["--lock=node/kbake.lock", "--harden"]).fails(2, &["--harden"]);
}
