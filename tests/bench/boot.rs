//! The time from power-on to a started kubelet, with kubeadm's images preloaded and with none.

use std::path::Path;
use std::time::{Duration, Instant};

use kbake_bake::vm::{Disk, Machine, Qemu, Seed};
use kbake_common::architecture::Architecture;
use kbake_common::image::Firmware;
use kbake_common::progress::Silent;
use kbake_common::size::GIB;
use serde_json::json;

use crate::chain::Chain;
use crate::cost::{median, rounds};
use crate::support::{Run, kbake};

const STARTED: &str = "kubelet-has-started";
const MOST_RATIO: f64 = 1.1;
const TIME_LIMIT: Duration = Duration::from_mins(15);

pub(crate) fn run() {
    let rounds = rounds();
    let chains = [(); 2].map(|()| Chain::new("kubernetes"));
    let [bare, preloaded] = &chains;
    bare.bake(&[]).succeeds();
    preloaded.fetch(&["--kubernetes", preloaded.kubernetes().to_str().unwrap()]);
    preloaded.bake(&["--preload=usb", "--preload=kubeadm"]).succeeds();

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let qemu = Qemu::locate(Architecture::Amd64, Firmware::Bios).unwrap();
    let qemu =
        runtime.block_on(qemu.started_through(kbake().get_program().as_ref()).tried(&Silent));
    let mut times = [Vec::new(), Vec::new()];
    for round in 1..=rounds {
        let both = chains.each_ref().map(|it| runtime.block_on(boot(&qemu, &it.path("node"))));
        println!("round {round}: {:.1} s with no image, {:.1} s preloaded", both[0], both[1]);
        times.iter_mut().zip(both).for_each(|(times, seconds)| times.push(seconds));
    }
    let [bare, preloaded] = times.map(|times| median(times, |&seconds| seconds));
    let ratio = preloaded / bare;
    println!(
        "medians: {bare:.1} s and {preloaded:.1} s, or {ratio:.2} times (target {MOST_RATIO})"
    );
    assert!(ratio <= MOST_RATIO, "a target was missed");
}

/// The seconds of the first boot, until systemd has started kubelet.
async fn boot(qemu: &Qemu, image: &Path) -> f64 {
    let root = Disk::copy_on_write(qemu, &image.join("disk.raw"), 12 * GIB).await.unwrap();
    // systemd's own lines stop once the console has a login prompt.
    let report = format!(
        "systemd-run --no-block --property=After=kubelet.service --description=report \
         sh -c 'echo {STARTED} >/dev/kmsg'"
    );
    let seed = Seed::new("node", json!({ "bootcmd": [report] })).write().unwrap();
    let (log, machine) = (image.join("console.log"), Machine::new(qemu).dhcp_network(&[]));
    let start = Instant::now();
    let mut guest =
        machine.disks([&root, &seed]).start(fs_err::File::create(&log).unwrap()).unwrap();
    let has_started = || String::from_utf8_lossy(&fs_err::read(&log).unwrap()).contains(STARTED);
    while !has_started() {
        let goes_on = guest.end().is_none() && start.elapsed() < TIME_LIMIT;
        assert!(goes_on, "{}", guest.blame("kubelet has not started"));
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let seconds = start.elapsed().as_secs_f64();
    guest.stop().await.unwrap();
    seconds
}
