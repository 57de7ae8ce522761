//! The default node's first boot and size, against those of a node that kbake 0.2.0 bakes.
//!
//! With QEMU's `-icount`, the guest's clock advances a nanosecond for each instruction. Its own busy
//! time then counts instructions, whatever else the host is doing.

use std::path::Path;
use std::process::Command;

use kbake_common::image::Image;
use kbake_common::size::MIB;
use serde_json::json;

use crate::cost::{median, rounds};
use crate::guest::numbers_from_first_boot;
use crate::rig::real_kubernetes;
use crate::support::{Run, folder, kbake, released_kbake};

/// Prints the busy time in hundredths of a second, and the sectors that the root disk has read.
const REPORT: &str = "awk 'NR == 1 { printf \"%d \", $2 + $3 + $4 + $7 + $8 }' /proc/stat; awk '{ print $3 }' /sys/block/vda/stat";
/// Each figure, and how many times smaller than 0.2.0's it should be.
const TARGETS: [(&str, f64); 3] =
    [("billion instructions", 1.5), ("MiB read", 1.3), ("MiB in use", 1.15)];

pub(crate) fn run() {
    let work = folder();
    let [old, new] = [("old", released_kbake()), ("new", kbake())]
        .map(|(name, kbake)| measure(kbake, &work.path().join(name)));
    let mut missed = Vec::new();
    for (index, (name, target)) in TARGETS.into_iter().enumerate() {
        let (old, new) = (old[index], new[index]);
        println!(
            "{name}: {new:.1} against {old:.1}, {:.2} times fewer (target: {target})",
            old / new
        );
        missed.extend((old / new < target).then_some(name));
    }
    assert!(missed.is_empty(), "targets missed: {missed:?}");
}

/// Bakes a node into `output`, and returns the figures of [`TARGETS`].
fn measure(mut kbake: Command, output: &Path) -> [f64; 3] {
    kbake.args(["image", "--size=fit", "--kubernetes"]).arg(real_kubernetes());
    kbake.arg("--output").arg(output).succeeds();
    let used = Image::load(output).unwrap().disk.used;
    let used: u64 = used.iter().map(|range| range.end - range.start).sum();

    let boot = |_| numbers_from_first_boot(output, json!({}), REPORT, true);
    let [busy, sectors] = median((0..rounds()).map(boot).collect(), |[busy, _]| *busy);
    [busy / 100.0, sectors / 2048.0, used as f64 / MIB as f64]
}
