//! `kbake image` beside mmdebstrap and `mke2fs -d`, on the same packages and mirror, and its
//! `raw.zst` beside `zstd`.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use kbake_common::image::Image;
use serde_json::Value;

use crate::cost::{median, megabytes};
use crate::support::{Run, folder, host_mirror, kbake, tools, write};

#[path = "../kbake/images/rig/peer.rs"]
mod peer;
#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../kbake/images/rig/site.rs"]
mod site;

const PEER: &str = "mmdebstrap and mke2fs";
const ZSTD: &str = "zstd -3 -T0";
const COMPRESSING: &str = "Writing disk.raw.zst";
/// Each case of kbake, in the order of a round, and how many times as fast as the peer it should be.
const CASES: [(&str, f64); 5] = [
    ("empty cache", 1.6),
    ("nothing changed", 50.0),
    ("another overlay", 10.0),
    ("another Kubernetes", 10.0),
    ("one more package", 3.0),
];
const LARGE_OVERLAY: u64 = 5_000_000_000;
const MOST_MEGABYTES: f64 = 400.0;

struct Cost {
    seconds: f64,
    /// The peaks of kbake and of its sandbox's own process, added up.
    megabytes: f64,
    stages: Vec<(String, f64)>,
}

pub(crate) fn run() {
    let rounds = std::env::var("KBAKE_BENCH_ROUNDS").map_or(3, |text| text.parse().unwrap());
    let (work, site) = (folder(), mirror());
    let (work, mirror) = (work.path(), site.url("/debian"));
    let release = tools().join("kubernetes-server-linux-amd64.tar.gz");
    write(work.join("overlay/etc/changed"), "");
    write(work.join("kubernetes/version"), "v1.32.4");
    let repack =
        "gzip -dc <\"$0\" >other.tar; tar -rf other.tar kubernetes/version; gzip -1 other.tar";
    shell(work, repack).arg(&release).succeeds();

    let bake = |kubernetes: &Path, arguments: &[&str]| {
        let mut command = kbake();
        command.current_dir(work).env("KBAKE_CACHE_DIR", "cache");
        command
            .args(["image", "--verbose", "--size=fit", "--output=out", "--kubernetes"])
            .arg(kubernetes);
        command
            .arg(format!("--mirror={mirror}"))
            .arg(format!("--mirror=debian-security={mirror}-security"));
        measure(command.args(arguments), work)
    };
    // This fills the mirror, and chooses the packages.
    bake(&release, &[]);
    let lock: Value =
        serde_json::from_slice(&fs_err::read(work.join("out/kbake.lock")).unwrap()).unwrap();

    let mut costs = BTreeMap::<_, Vec<_>>::new();
    for _ in 0..rounds {
        shell(work, "rm -rf cache out tree peer.raw; sync").succeeds();
        costs.entry(PEER).or_default().push(run_peer(&lock, &mirror, work));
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

/// A mirror on loopback that answers from memory what it has once fetched from the host's.
fn mirror() -> site::Site {
    let site = site::Site::start();
    let known = Mutex::new(HashMap::new());
    site.otherwise(move |path| {
        let path = path.strip_prefix("/debian")?.replace("%2b", "+").replace("%7e", "~");
        if let Some(file) = known.lock().unwrap().get(&path) {
            return Option::clone(file);
        }
        let file = host_mirror::fetch(&path);
        known.lock().unwrap().entry(path).or_insert(file).clone()
    });
    site
}

fn run_peer(lock: &Value, mirror: &str, work: &Path) -> Cost {
    run_steps([
        ("mmdebstrap", peer::mmdebstrap(lock, mirror, &work.join("tree"))),
        ("mke2fs", shell(work, "/sbin/mke2fs -q -t ext4 -d tree peer.raw 8G")),
    ])
}

fn run_steps<const N: usize>(steps: [(&str, Command); N]) -> Cost {
    let stages = steps.map(|(name, mut command)| {
        let start = Instant::now();
        command.succeeds();
        (name.to_owned(), start.elapsed().as_secs_f64())
    });
    Cost {
        seconds: stages.iter().map(|stage| stage.1).sum(),
        megabytes: 0.0,
        stages: stages.into(),
    }
}

fn measure(kbake: &mut Command, work: &Path) -> Cost {
    let (log, program) = (work.join("log"), Path::new(kbake.get_program()).canonicalize().unwrap());
    kbake.stdout(Stdio::null()).stderr(std::fs::File::create(&log).unwrap());
    let (start, mut child, mut peaks) = (Instant::now(), kbake.spawn().unwrap(), HashMap::new());
    let (status, seconds) = std::thread::scope(|scope| {
        let waiter = scope.spawn(|| (child.wait().unwrap(), start.elapsed().as_secs_f64()));
        while !waiter.is_finished() {
            peaks.extend(memory_peaks(&program));
            std::thread::sleep(Duration::from_millis(200));
        }
        waiter.join().unwrap()
    });
    let log = fs_err::read_to_string(log).unwrap();
    assert!(status.success(), "{log}");
    let stage = |line: &str| {
        let (name, seconds) = line.strip_suffix(" s")?.rsplit_once(": ")?;
        Some((name.to_owned(), seconds.parse().ok()?))
    };
    Cost {
        seconds,
        megabytes: peaks.values().sum(),
        stages: log.lines().filter_map(stage).collect(),
    }
}

/// The most memory that each process of `program` has had, in megabytes.
fn memory_peaks(program: &Path) -> impl Iterator<Item = (std::path::PathBuf, f64)> {
    std::fs::read_dir("/proc").unwrap().flatten().filter_map(move |entry| {
        let path = entry.path();
        (path.join("exe").read_link().ok()? == program).then_some(())?;
        let status = std::fs::read_to_string(path.join("status")).ok()?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
        Some((path, megabytes(peak.split_whitespace().next()?)))
    })
}

fn print_stages(cost: &Cost) {
    for (name, seconds) in cost.stages.iter().filter(|(_, seconds)| *seconds >= 0.05) {
        println!("    {seconds:>6.2} s  {name}");
    }
}

fn shell(folder: &Path, script: &str) -> Command {
    let mut command = Command::new("sh");
    command.current_dir(folder).args(["-ec", script]);
    command
}
