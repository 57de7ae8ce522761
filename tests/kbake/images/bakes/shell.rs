//! `kbake shell` on the shared image.

use std::process::Command;

use super::trixie::IMAGE;
use super::turn;
use crate::images::rig::disk::Baked;
use crate::images::rig::{folder, write};
use crate::support::{Run, isolate, kbake};

/// Runs `script` in a copy of the image's root.
pub(super) fn inside(baked: &Baked, script: &str) -> Command {
    let mut command = kbake();
    command.arg("shell").arg(&baked.folder).args(["--", "sh", "-ec", script]);
    command
}

#[test]
fn a_command_sees_the_images_files_and_changes_none() {
    let (_turn, baked, work) = (turn(), &*IMAGE, folder());
    let before = baked.shell("stat -c '%n %z' *");
    let script =
        "cat; uname -r; stat -c '%a %U:%G' /etc/own/secret /usr/bin/sudo; getcap /usr/local/bin/own
                  test /usr/bin/perl -ef /usr/bin/perl5.*[0-9]; dpkg --verify coreutils runc | sed '/^missing *.usr.share./d'
                  rm -r /etc; echo complaint >&2; exit 7";
    let input = std::fs::File::open(write(work.path().join("input"), "from the host\n")).unwrap();
    let (printed, said) = inside(baked, script).stdin(input).exits(7);

    let kernel = &baked.image.kernel;
    let expected = "640 root:adm\n4755 root:root\n/usr/local/bin/own cap_net_raw=p";
    assert_eq!(printed, format!("from the host\n{kernel}\n{expected}\n"));
    assert!(said.ends_with("complaint\n"), "{said}");
    assert_eq!(baked.shell("stat -c '%n %z' *"), before);
    kbake().arg("shell").arg(work.path()).fails(2, &["a folder that `kbake image` wrote"]);
}

#[test]
fn on_a_terminal_ctrl_c_stops_the_command_and_not_the_shell() {
    let (_turn, baked) = (turn(), &*IMAGE);
    let user = r#"
import os, pty, signal, sys
signal.alarm(300)
child, terminal = pty.fork()
if not child:
    os.execv(sys.argv[1], sys.argv[1:])
for prompt, keys in [(b":/# ", b"sh -c 'echo $((6 * 7))x; exec sleep 999'\r"), (b"42x", b"\x03"), (b":/# ", b"exit\r")]:
    screen = b""
    while prompt not in screen:
        screen += os.read(terminal, 4096)
    os.write(terminal, keys)
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), b"exit" in os.read(terminal, 4096))
"#;
    let mut python = Command::new("python3");
    isolate(&mut python)
        .args(["-c", user])
        .arg(kbake().get_program())
        .arg("shell")
        .arg(&baked.folder);
    // bash exits with the status of the interrupted command. A killed kbake would show no `exit`.
    assert_eq!(python.succeeds(), "130 True\n");
}

#[test]
#[ignore = "test-full"]
fn with_boot_the_command_runs_on_a_booted_node() {
    let (_turn, baked) = (turn(), &*IMAGE);
    let before = baked.shell("stat -c '%n %z' *");
    let mut command = kbake();
    command.arg("shell").arg(&baked.folder).args(["--boot", "--", "sh", "-c"]);
    let (printed, _) =
        command.arg("whoami; sudo systemctl is-active 'containerd'; exit 7").exits(7);
    assert_eq!(printed, "admin\nactive\n");
    assert_eq!(baked.shell("stat -c '%n %z' *"), before);
}
