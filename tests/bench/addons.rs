//! `kbake addons` beside yq on copies of real manifests, and beside itself on ten times as many.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::cost::{Cost, median, under_time};
use crate::support::{kbake, shared_data, tools};

const TARGET: f64 = 10.0;
const REGISTRY: &str = "mirror.example:5000";
/// Replaces the host in every `image` field, which is as far as yq's users go.
const EXPRESSION: &str = r#"(.. | select(key == "image" and tag == "!!str")) |= sub("^([^/]+[.:][^/]+/)?", "mirror.example:5000/")"#;

struct Outcome {
    cost: Cost,
    moved: usize,
}

pub(crate) fn run() {
    if !Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/data").exists() {
        return println!("skipped: ../shared/data is not there");
    }
    let corpus = shared_data("addons/plain");
    let scratch = tempfile::tempdir().unwrap();
    let [small, large] = [10, 100].map(|copies| replicate(&corpus, copies, scratch.path()));

    let mut yq = Command::new(tools().join("bench-addons/bin/yq"));
    yq.args(["--input-format=yaml", "--output-format=yaml", EXPRESSION]).args(&small.files);
    let yq = measure(&yq, 3, scratch.path());
    let addons = |path: &Path| {
        measure(kbake().args(["addons", "--registry", REGISTRY]).arg(path), 7, scratch.path())
    };
    let [folder, large_folder] = [&small, &large].map(|set| addons(&set.folder));
    let [file, large_file] = [&small, &large].map(|set| addons(&set.joined));

    println!("{:<34}{:>9}{:>9}{:>9}", "median of runs", "seconds", "MB", "moved");
    let rows = [
        ("yq, files", &small, &yq),
        ("kbake, files", &small, &folder),
        ("kbake, files", &large, &large_folder),
        ("kbake, one file", &small, &file),
        ("kbake, one file", &large, &large_file),
    ];
    for (label, set, Outcome { cost: Cost { seconds, megabytes }, moved }) in rows {
        let label = format!("{label}, {} MB", set.joined.metadata().unwrap().len() / 1_000_000);
        println!("{label:<34}{seconds:>9.3}{megabytes:>9.0}{moved:>9}");
    }
    let ratio = yq.cost.seconds / folder.cost.seconds;
    println!("speed against yq: {ratio:.0}x (target: {TARGET}x)");
    for (label, small, large) in
        [("files", &folder, &large_folder), ("one file", &file, &large_file)]
    {
        let time = large.cost.seconds / small.cost.seconds;
        let memory = large.cost.megabytes / small.cost.megabytes;
        println!("ten times the input, {label}: {time:.1}x the time, {memory:.1}x the memory");
        assert_eq!(large.moved, 10 * folder.moved);
    }
    assert!(folder.moved > yq.moved && yq.moved > 0, "both must have done the work");
    assert!(ratio >= TARGET, "the target was missed");
}

/// The same manifests as a folder of files, and as one file.
struct Copies {
    folder: PathBuf,
    files: Vec<PathBuf>,
    joined: PathBuf,
}

fn replicate(corpus: &Path, copies: usize, scratch: &Path) -> Copies {
    let (folder, joined) =
        (scratch.join(copies.to_string()), scratch.join(format!("{copies}.yaml")));
    fs::create_dir(&folder).unwrap();
    let (mut files, mut all) = (Vec::new(), String::new());
    for entry in fs::read_dir(corpus).unwrap().map(Result::unwrap) {
        let text = fs::read_to_string(entry.path()).unwrap();
        for copy in 0..copies {
            let file = folder.join(format!("{copy}-{}", entry.file_name().display()));
            fs::write(&file, &text).unwrap();
            files.push(file);
            all.extend(["\n---\n", &text]);
        }
    }
    fs::write(&joined, all).unwrap();
    Copies { folder, files, joined }
}

/// The median run by time, with its output going to a file.
fn measure(command: &Command, runs: usize, scratch: &Path) -> Outcome {
    let output = scratch.join("output");
    let once = |_| {
        let cost = Cost::of(under_time(command).stdout(fs::File::create(&output).unwrap()));
        Outcome { cost, moved: fs::read_to_string(&output).unwrap().matches(REGISTRY).count() }
    };
    median((0..runs).map(once).collect(), |run| run.cost.seconds)
}
