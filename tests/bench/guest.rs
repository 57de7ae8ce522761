//! Boots an image once, and reads what a command of its user data has measured.

use std::path::Path;

use kbake_bake::vm::{Disk, Machine, Qemu, Seed};
use kbake_common::architecture::Architecture;
use kbake_common::image::Firmware;
use kbake_common::progress::Silent;
use kbake_common::size::GIB;
use serde_json::{Value, json};

use crate::support::kbake;
use crate::support::process::wait_for;

/// Prints the microseconds after which systemd first started kubelet.
pub(crate) const KUBELET_START: &str = "journalctl --boot --unit=kubelet --output=export | sed -n 's/^__MONOTONIC_TIMESTAMP=//p' | head -n 1";
const MARK: &str = "measured: ";

/// The numbers that the shell `script` prints when cloud-init runs it as the `user_data`'s command.
/// With `counts_instructions`, the guest has one processor, and its clock counts instructions.
pub(crate) fn numbers_from_first_boot<const N: usize>(
    image: &Path,
    mut user_data: Value,
    script: &str,
    counts_instructions: bool,
) -> [f64; N] {
    user_data["runcmd"] = json!([format!("echo {MARK}$({script}) end >/dev/kmsg")]);
    let seed = Seed::new("node", user_data).write().unwrap();
    let (log, runtime) = (image.join("console.log"), tokio::runtime::Runtime::new().unwrap());
    let (mut guest, _root) = runtime.block_on(async {
        let qemu = Qemu::locate(Architecture::Amd64, Firmware::Bios).unwrap();
        let qemu = qemu.started_through(kbake().get_program().as_ref());
        let (qemu, options) = if counts_instructions {
            (qemu.on_one_thread(), &["-icount", "shift=0,sleep=off"][..])
        } else {
            (qemu.tried(&Silent).await, &[][..])
        };
        let root = Disk::copy_on_write(&qemu, &image.join("disk.raw"), 12 * GIB).await.unwrap();
        let machine = Machine::new(&qemu).options(options).dhcp_network(&[]).disks([&root, &seed]);
        (machine.start(fs_err::File::create(&log).unwrap()).unwrap(), root)
    });

    let printed = || {
        let console = String::from_utf8_lossy(&fs_err::read(&log).unwrap()).into_owned();
        Some(console.split_once(MARK)?.1.split_once(" end")?.0.to_owned())
    };
    wait_for("the guest's figures", 1800, || printed().is_some() || guest.end().is_some());
    runtime.block_on(guest.stop()).unwrap();
    let printed = printed().unwrap_or_else(|| panic!("{}", guest.blame("it has measured nothing")));
    Vec::from_iter(printed.split(' ').map(|word| word.parse().unwrap())).try_into().unwrap()
}
