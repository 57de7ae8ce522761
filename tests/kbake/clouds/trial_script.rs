//! The script that a trial's machine runs, with stand-ins for the node's programs.

use crate::images::rig::shell;
use crate::support::{folder, write};

const SCRIPT: &str = include_str!("../../../overlays/data/verify/trial.sh");
const HEALTH: &str = include_str!("../../../overlays/data/verify/health.bash");
/// They make every check pass but that of Secure Boot, and end the script after its first report.
const STAND_INS: &str = "
    cloud_init_has_finished() { :; }; runtime_answers() { :; }; kubelet_is_right() { :; }
    systemctl() { :; }; dmesg() { cat dmesg; }; sleep() { exit; }";

#[test]
fn a_signed_image_passes_only_with_secure_boot() {
    for (is_signed, kernel_log, verdict) in [
        (false, "booted by BIOS", "passed"),
        (true, "secureboot: Secure boot enabled", "passed"),
        (true, "secureboot: Secure boot disabled", "Secure Boot is off: Secure boot disabled ; "),
        (true, "booted by BIOS", "Secure Boot is off:  ; "),
    ] {
        let home = folder();
        let script = SCRIPT.replace("/var/lib/kbake-trial", ".").replace("/dev/kmsg", "console");
        write(home.path().join("trial.sh"), script);
        write(home.path().join("health.bash"), [HEALTH, STAND_INS].concat());
        write(home.path().join("name"), "m1");
        write(home.path().join("dmesg"), kernel_log);
        if is_signed {
            write(home.path().join("secure-boot"), "");
        }
        let console = shell(home.path(), "bash trial.sh detached; cat console");
        assert_eq!(console.trim(), format!("<2>m1 says [{verdict}] m1 ends"));
    }
}
