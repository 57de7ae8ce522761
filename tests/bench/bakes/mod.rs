//! What the benchmarks of `kbake image` share: the mirror, the peer, and the measuring.

pub(crate) mod foreign;
pub(crate) mod native;

use std::collections::HashMap;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::cost::megabytes;
use crate::rig::site::Site;
use crate::support::{Run, host_mirror, kbake};

struct Cost {
    seconds: f64,
    /// The peaks of kbake and of its sandbox's own process, added up.
    megabytes: f64,
    stages: Vec<(String, f64)>,
}

/// A mirror on loopback that answers from memory what it has once fetched from the host's.
fn mirror() -> Site {
    let site = Site::start();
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

/// `kbake image` in `work`, with a cache there.
fn bake(kubernetes: &Path, mirror: &str, work: &Path) -> Command {
    let mut command = kbake();
    command.current_dir(work).env("KBAKE_CACHE_DIR", "cache");
    command.args(["image", "--verbose", "--size=fit", "--output=out", "--kubernetes"]);
    command.arg(kubernetes).arg(format!("--mirror={mirror}"));
    command.arg(format!("--mirror=debian-security={mirror}-security"));
    command
}

fn read_lock(work: &Path) -> Value {
    serde_json::from_slice(&fs_err::read(work.join("out/kbake.lock")).unwrap()).unwrap()
}

/// `mmdebstrap` must fill the folder `tree` in `work`.
fn run_peer(mmdebstrap: Command, work: &Path) -> Cost {
    run_steps([
        ("mmdebstrap", mmdebstrap),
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
