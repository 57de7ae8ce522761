//! What OpenStack, GCE and Azure add to a full build, beside a build with AWS alone.

use std::process::Command;
use std::time::Instant;

use crate::support::{Run, folder};

const MOST: f64 = 0.25;

pub(crate) fn run() {
    let target = folder();
    let cargo = |arguments: &[&str]| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(env!("CARGO_MANIFEST_DIR")).env("CARGO_TARGET_DIR", target.path());
        let start = Instant::now();
        cargo.args(arguments).arg("--locked").succeeds();
        start.elapsed().as_secs_f64()
    };
    cargo(&["fetch"]);
    let with_aws = cargo(&["build", "--no-default-features", "--features=aws"]);
    // This is more than they add, as it also builds again whatever their features change.
    cargo(&["clean", "--package=kbake", "--package=kbake-release"]);
    let added = cargo(&["build"]);
    let share = added / with_aws;
    println!("with AWS alone: {with_aws:.0} s");
    println!("the other clouds on top: {added:.0} s, or {share:.3} of that (target: {MOST})");
    assert!(share <= MOST, "the target is missed");
}
