//! `kbake image` beside mmdebstrap and `mke2fs -d`, on the same packages and mirror, and its
//! `raw.zst` beside `zstd`.

use std::collections::BTreeMap;
use std::path::Path;

use kbake_common::image::Image;

use super::{Cost, bake, measure, mirror, print_stages, read_lock, run_peer, run_steps, shell};
use crate::cost::{median, rounds};
use crate::rig::{peer, real_kubernetes};
use crate::support::{Run, folder, write};

const PEER: &str = "mmdebstrap and mke2fs";
const ZSTD: &str = "zstd -3 -T0";
const COMPRESSING: &str = "Writing disk.raw.zst";
/// Each case of kbake, in the order of a round, and how many times as fast as the peer it should be.
const CASES: [(&str, f64); 5] = [
    ("empty cache", 2.0),
    ("nothing changed", 50.0),
    ("another overlay", 10.0),
    ("another Kubernetes", 10.0),
    ("one more package", 3.0),
];
const LARGE_OVERLAY: u64 = 5_000_000_000;
const MOST_MEGABYTES: f64 = 400.0;

pub(crate) fn run() {
    let rounds = rounds();
    let (work, site) = (folder(), mirror());
    let (work, mirror) = (work.path(), site.url("/debian"));
    let release = real_kubernetes();
    write(work.join("overlay/etc/changed"), "");
    write(work.join("kubernetes/version"), "v1.32.4");
    let repack =
        "gzip -dc <\"$0\" >other.tar; tar -rf other.tar kubernetes/version; gzip -1 other.tar";
    shell(work, repack).arg(&release).succeeds();

    let bake = |kubernetes: &Path, arguments: &[&str]| {
        measure(bake(kubernetes, &mirror, work).args(arguments), work)
    };
    // This fills the mirror, and chooses the packages.
    bake(&release, &[]);
    let lock = read_lock(work);

    let mut costs = BTreeMap::<_, Vec<_>>::new();
    for _ in 0..rounds {
        shell(work, "rm -rf cache out tree peer.raw; sync").succeeds();
        let mmdebstrap = peer::mmdebstrap(&lock, &mirror, &work.join("tree"));
        costs.entry(PEER).or_default().push(run_peer(mmdebstrap, work));
        shell(work, "rm -rf tree peer.raw; sync").succeeds();
        let round = [
            bake(&release, &[]),
            bake(&release, &[]),
            bake(&release, &["--overlay=overlay"]),
            bake(Path::new("other.tar.gz"), &[]),
            bake(&release, &["--package=jq"]),
        ];
        for ((name, _), cost) in CASES.into_iter().zip(round) {
            costs.entry(name).or_default().push(cost);
        }
        let compressed = bake(&release, &["--format=raw,raw.zst"]);
        let (_, seconds) = compressed.stages.iter().find(|(name, _)| name == COMPRESSING).unwrap();
        costs.entry(COMPRESSING).or_default().push(Cost { seconds: *seconds, ..compressed });
        let zstd = shell(work, &format!("{ZSTD} -qf out/disk.raw -o peer.zst"));
        costs.entry(ZSTD).or_default().push(run_steps([(ZSTD, zstd)]));
    }
    shell(work, "cd out; sha256sum --check SHA256SUMS").succeeds();

    let mut middle = |name| median(costs.remove(name).unwrap(), |cost| cost.seconds);
    let peer = middle(PEER);
    println!("{PEER}: {:.1} s, the median of {rounds}", peer.seconds);
    print_stages(&peer);
    let mut missed = Vec::new();
    for (name, target) in CASES {
        let cost = middle(name);
        let (seconds, megabytes, ratio) =
            (cost.seconds, cost.megabytes, peer.seconds / cost.seconds);
        println!(
            "{name}: {seconds:.2} s, {megabytes:.0} MB, {ratio:.1} times as fast (target: {target})"
        );
        print_stages(&cost);
        missed.extend((ratio < target || megabytes >= MOST_MEGABYTES).then_some(name));
    }
    missed.extend(
        (!compare_compression(&middle(COMPRESSING), &middle(ZSTD), work)).then_some("raw.zst"),
    );

    shell(work, &format!("yes | head -c {LARGE_OVERLAY} >overlay/large")).succeeds();
    let Cost { seconds, megabytes, .. } = bake(&release, &["--overlay=overlay"]);
    println!("5 GB of overlay: {seconds:.1} s, {megabytes:.0} MB (target: under {MOST_MEGABYTES})");
    missed.extend((megabytes >= MOST_MEGABYTES).then_some("5 GB of overlay"));
    assert!(missed.is_empty(), "targets missed: {missed:?}");
}

/// Whether kbake is no slower than zstd, and leaves under a third of the bytes in use.
fn compare_compression(own: &Cost, peer: &Cost, work: &Path) -> bool {
    let disk = Image::load(&work.join("out")).unwrap().disk;
    let used: u64 = disk.used.iter().map(|range| range.end - range.start).sum();
    let [ours, theirs] =
        ["out/disk.raw.zst", "peer.zst"].map(|it| work.join(it).metadata().unwrap().len());
    println!("a disk of {} bytes, with {used} in use", disk.size);
    println!("{ZSTD}: {:.2} s, {theirs} bytes", peer.seconds);
    println!(
        "raw.zst: {:.2} s, {:.0} MB, {ours} bytes, {:.2} times as fast (target: 1), {:.3} of those in use (target: under 0.333)",
        own.seconds,
        own.megabytes,
        peer.seconds / own.seconds,
        ours as f64 / used as f64
    );
    own.seconds <= peer.seconds && 3 * ours < used && own.megabytes < MOST_MEGABYTES
}
