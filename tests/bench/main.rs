//! Benchmarks: kbake beside its peers, in one run. Name some to run only those.
#![expect(clippy::print_stdout)]

mod addons;
#[cfg(feature = "aws")]
mod amis;
mod archive;
mod bakes;
mod boot;
mod build;
#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../kbake/clusters/rig.rs"]
mod chain;
mod cluster;
mod cost;
mod first_boot;
mod guest;
mod preload;
#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../kbake/images/rig/mod.rs"]
mod rig;
#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../kbake/support/mod.rs"]
mod support;
mod transfers;

fn main() {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let benchmarks: [(&str, fn()); _] = [
        ("addons", addons::run),
        #[cfg(feature = "aws")]
        ("amis", amis::run),
        ("archive", archive::run),
        ("arm64", bakes::foreign::run),
        ("bake", bakes::native::run),
        ("boot", boot::run),
        ("build", build::run),
        ("cluster", cluster::run),
        ("first-boot", first_boot::run),
        ("preload-memory", preload::memory_of_bake),
        ("preload-start", preload::start_of_container),
        ("transfers", transfers::run),
    ];
    let mut failed = Vec::new();
    for (name, run) in benchmarks {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            println!("# {name}");
            // One missed target must not hide the other benchmarks' figures.
            failed.extend(std::panic::catch_unwind(run).is_err().then_some(name));
        }
    }
    assert!(failed.is_empty(), "failed: {failed:?}");
}
