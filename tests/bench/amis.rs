//! `kbake ami publish` beside `coldsnap upload`, against one stand-in that answers after 50 ms.
//!
//! `KBAKE_BENCH_IMAGE` names an image's folder. Without it, an image is baked first.

#[expect(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../kbake/amis/stand_in/mod.rs"]
mod stand_in;

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use self::stand_in::StandIn;
use crate::cost::{Cost, under_time};
use crate::support::{Run, folder, isolate, kbake, tools};

const REGION: &str = "eu-west-1";
const TARGET: f64 = 3.0;
const MOST_MEGABYTES: f64 = 200.0;

pub(crate) fn run() {
    let work = folder();
    let image = std::env::var_os("KBAKE_BENCH_IMAGE").map(PathBuf::from).unwrap_or_else(|| {
        let (output, release) = (work.path().join("image"), "kubernetes-server-linux-amd64.tar.gz");
        kbake()
            .args(["image", "--kubernetes"])
            .arg(tools().join(release))
            .arg("--output")
            .arg(&output)
            .succeeds();
        output
    });
    let mut publish = kbake();
    publish
        .args(["ami", "publish", "--region", REGION])
        .arg(&image)
        .arg("--output")
        .arg(work.path().join("amis.json"));
    let mut upload = Command::new(tools().join("bench-amis/bin/coldsnap"));
    upload.args(["--region", REGION, "upload", "--no-progress"]).arg(image.join("disk.raw"));

    // Neither is to pay for reading the disk from storage, or for writing it out.
    kbake_common::digest::Digest::of_file(&image.join("disk.raw")).unwrap();
    rustix::fs::sync();
    let theirs = measure("coldsnap, the blocks alone", &upload);
    let Cost { seconds, megabytes } =
        measure("kbake, from the checks to an available AMI", &publish);
    let ratio = theirs.seconds / seconds;
    println!(
        "{ratio:.2} times as fast (target {TARGET}), in {megabytes:.0} MB (target {MOST_MEGABYTES})"
    );
    assert!(ratio >= TARGET && megabytes < MOST_MEGABYTES, "a target was missed");
}

/// What `command` takes to fill a snapshot.
fn measure(title: &str, command: &Command) -> Cost {
    let aws = StandIn::start();
    aws.state().delay = Duration::from_millis(50);
    let mut timed = under_time(command);
    aws.point(isolate(timed.env_clear())).env("HOME", "/nonexistent");

    let cost @ Cost { seconds, megabytes } = Cost::of(&mut timed);
    assert_eq!(aws.calls("CompleteSnapshot"), 1);
    println!(
        "{title}: {} puts in {seconds:.2} s and {megabytes:.0} MB",
        aws.calls("PutSnapshotBlock")
    );
    cost
}
