//! A bake for arm64 on amd64, beside mmdebstrap and `mke2fs -d` under the same emulator.

use std::path::Path;
use std::process::Command;

use super::{bake, measure, mirror, print_stages, read_lock, run_peer, shell};
use crate::cost::{median, rounds};
use crate::rig::{arm64, debian, peer};
use crate::support::{Run, folder};

const TARGET: f64 = 1.3;

/// Runs a command in namespaces where the emulator `$0` is registered as its package would register it.
/// unshare cannot keep all of root's ids by itself, so they are mapped from outside.
const EMULATED: &str = r#"
unshare --user --mount sh -ec '
    until [ "$(id -u)" = 0 ]; do sleep 0.01; done
    exec sh -ec "$@"' - '
    list=/proc/sys/fs/binfmt_misc
    mount -t binfmt_misc none $list
    sed "s|:[^:]*\(:[A-Z]*\)$|:$0/usr/bin/qemu-aarch64\1|" "$0"/usr/share/qemu/binfmt.d/qemu-aarch64.conf >$list/register
    exec "$@"' "$0" "$@" &
while [ "$(readlink /proc/$!/ns/user)" = "$(readlink /proc/$$/ns/user)" ]; do sleep 0.01; done
echo 0 0 65536 | tee /proc/$!/gid_map >/proc/$!/uid_map
wait $!
"#;

pub(crate) fn run() {
    let (work, emulator, site) = (folder(), folder(), mirror());
    let (work, mirror) = (work.path(), site.url("/debian"));
    debian::extract("trixie", "qemu-user", emulator.path());
    let mut kbake = bake(&arm64::release(work), &mirror, work);
    kbake.args(["--arch=arm64", "--no-source"]);

    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..rounds() {
        // kbake goes first: it chooses the packages, and fills the mirror at its own cost.
        shell(work, "rm -rf cache out tree peer.raw; sync").succeeds();
        ours.push(measure(&mut kbake, work));
        let mut mmdebstrap = peer::mmdebstrap(&read_lock(work), &mirror, &work.join("tree"));
        mmdebstrap.args(["--architectures=arm64", "--skip=check/qemu"]);
        theirs.push(run_peer(emulated(&mmdebstrap, emulator.path()), work));
    }

    let [ours, theirs] = [ours, theirs].map(|costs| median(costs, |cost| cost.seconds));
    println!("mmdebstrap and mke2fs: {:.1} s, the median of {}", theirs.seconds, rounds());
    print_stages(&theirs);
    let ratio = theirs.seconds / ours.seconds;
    println!("empty cache: {:.1} s, {ratio:.2} times as fast (target: {TARGET})", ours.seconds);
    print_stages(&ours);
    assert!(ratio >= TARGET, "the target is missed");
}

fn emulated(command: &Command, emulator: &Path) -> Command {
    let mut shell = shell(emulator, EMULATED);
    shell.arg(emulator).arg(command.get_program()).args(command.get_args());
    shell
}
