//! `kbake upload` beside s5cmd, `kbake mirror` beside crane, and the memory of a large upload.
//!
//! `KBAKE_BENCH_CASES=upload-large,upload-small,mirror,memory` picks some, by how they start.

mod delay;
#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../../kbake/transfers/rig/mod.rs"]
mod rig;

use std::io::Write;
use std::path::Path;
use std::process::Command;

use kbake_common::digest::Digest;

use self::delay::Delay;
use self::rig::minio::{Minio, point_at, upload};
use self::rig::registry::{Registry, crane};
use self::rig::{MIB, kbake, noise, tool};
use crate::cost::{Cost, median, under_time};
use crate::support::{folder, write};

const ROUNDS: usize = 3;
const MOST_MEGABYTES: f64 = 150.0;

pub(crate) fn run() {
    type Case = (&'static str, fn() -> bool);
    let cases: [Case; 4] = [
        ("upload-large", || upload_files("1 GiB", 1, 1024 * MIB)),
        ("upload-small", || upload_files("1,000 files of 4 KiB", 1000, 4096)),
        ("mirror", mirror),
        ("memory", memory),
    ];
    let chosen = std::env::var("KBAKE_BENCH_CASES").unwrap_or_default();
    let is_chosen = |name: &str| chosen.split(',').any(|start| name.starts_with(start));
    assert!(cases.iter().any(|(name, _)| is_chosen(name)), "no case starts with {chosen}");
    let cases = cases.iter().filter(|(name, _)| is_chosen(name));
    let missed = Vec::from_iter(cases.filter(|(_, run)| !run()).map(|(name, _)| name));
    assert!(missed.is_empty(), "targets missed: {missed:?}");
}

/// What some commands took, one after another.
fn measure(commands: impl IntoIterator<Item = Command>) -> Cost {
    let costs = commands.into_iter().map(|command| Cost::of(&mut under_time(&command)));
    costs.fold(Cost::default(), |all, one| Cost {
        seconds: all.seconds + one.seconds,
        megabytes: all.megabytes.max(one.megabytes),
    })
}

/// Runs kbake and its peer in turn, prints their medians, and says whether the target holds.
fn race(title: &str, peer: &str, target: f64, run: impl Fn(bool) -> Cost) -> bool {
    let mut costs = [Vec::new(), Vec::new()];
    for round in 0..ROUNDS {
        for is_kbake in [round % 2 == 1, round % 2 == 0] {
            costs[usize::from(is_kbake)].push(run(is_kbake));
        }
    }
    let [theirs, ours] = costs.map(|costs| {
        let megabytes = costs.iter().map(|cost| cost.megabytes).fold(0.0, f64::max);
        Cost { megabytes, ..median(costs, |cost| cost.seconds) }
    });
    let ratio = theirs.seconds / ours.seconds;
    println!(
        "{title}: kbake {:.2} s in {:.0} MB, {peer} {:.2} s in {:.0} MB; {ratio:.2} times as fast (target {target})",
        ours.seconds, ours.megabytes, theirs.seconds, theirs.megabytes,
    );
    ratio >= target && ours.megabytes < MOST_MEGABYTES
}

fn upload_files(title: &str, count: u64, size: usize) -> bool {
    // The peer finds the checksum files ready. kbake has to make them.
    let (ours, theirs) = (folder(), folder());
    let files = Vec::from_iter((0..count).map(|index| {
        let (name, content) = (format!("file-{index}"), noise(index, size));
        let digest = Digest::of(&content);
        fs_err::hard_link(write(ours.path().join(&name), content), theirs.path().join(&name))
            .unwrap();
        write(theirs.path().join(format!("{name}.sha256")), digest.hex());
        (name, digest)
    }));
    let (last, digest) = files.last().unwrap();

    let met = [(false, "loopback"), (true, "50 ms")].map(|(delayed, network)| {
        race(&format!("{title}, {network}"), "s5cmd", 1.0, |is_kbake| {
            let minio = Minio::start();
            let delay = Delay::start(&minio.host);
            let host = if delayed { &delay.host } else { &minio.host };
            // Neither is to pay for writing out what the other left in the page cache.
            rustix::fs::sync();
            let command =
                if is_kbake { kbake_upload(ours.path(), host) } else { s5cmd(theirs.path(), host) };
            let cost = measure([command]);
            minio.assert_digest(&format!("v1/{last}"), *digest);
            cost
        })
    });
    met == [true; 2]
}

fn kbake_upload(source: &Path, host: &str) -> Command {
    let mut command = upload(host);
    command.arg(source).arg("s3://bucket/v1/");
    command
}

fn s5cmd(source: &Path, host: &str) -> Command {
    let mut command = tool("bench-transfers", "s5cmd");
    point_at(&mut command, host).arg(format!("--endpoint-url=http://{host}"));
    command.args(["cp", "--no-clobber"]).arg(source.join("")).arg("s3://bucket/v1/");
    command
}

fn mirror() -> bool {
    let from = Registry::start();
    let names = Vec::from_iter((0..20).map(|index| format!("app-{index}:1")));
    let layers = |seed: u64| [(0, 8 * MIB), (seed, 4 * MIB), (100 + seed, MIB / 16)];
    let digests =
        Vec::from_iter((1..).zip(&names).map(|(seed, name)| from.seed(name, &layers(seed))));
    let source = Delay::start(&from.host);

    race("20 images, 50 ms to each registry", "a loop of crane copy", 2.0, |is_kbake| {
        let to = Registry::start();
        let target = Delay::start(&to.host);
        let image = |delay: &Delay, name: &str| format!("{}/{name}", delay.host);
        let cost = if is_kbake {
            let mut command = kbake("mirror");
            // crane copies no signatures either.
            command.arg("--referrers=false");
            command.args(["--registry", &target.host]);
            command.args(names.iter().map(|name| format!("--image={}", image(&source, name))));
            measure([command])
        } else {
            measure(names.iter().map(|name| {
                let mut command = crane();
                command.args(["copy", &image(&source, name), &image(&target, name)]);
                command
            }))
        };
        assert_eq!(Vec::from_iter(names.iter().map(|name| to.verified_digest(name))), digests);
        cost
    })
}

fn memory() -> bool {
    let (minio, source) = (Minio::start(), folder());
    let path = source.path().join("large");
    // A hole spares the disk, and is hashed and sent like any other bytes.
    let mut file = fs_err::File::create(&path).unwrap();
    file.write_all(&noise(1, 64 * MIB)).unwrap();
    file.set_len(10 * 1024 * MIB as u64).unwrap();

    let Cost { seconds, megabytes } = measure([kbake_upload(&path, &minio.host)]);
    assert!(minio.head("v1/large").contains("content-length: 10737418240"));
    println!(
        "10 GiB, loopback: kbake {seconds:.1} s in {megabytes:.0} MB (target {MOST_MEGABYTES})"
    );
    megabytes < MOST_MEGABYTES
}
