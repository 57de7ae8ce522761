//! `kbake verify --cluster` with two nodes, several times in a row. Every run must pass, and in time.
//!
//! No other builder of node images forms a cluster, so there is no peer.

use std::time::Instant;

use crate::chain::Chain;
use crate::cost::rounds;
use crate::support::Run;

const MOST_MINUTES: f64 = 20.0;

pub(crate) fn run() {
    let rounds = rounds();
    let chain = Chain::new("kubernetes");
    chain.fetch_with_dns();
    chain.bake(&[]).succeeds();

    let mut longest = 0.0_f64;
    for round in 1..=rounds {
        let start = Instant::now();
        let (_, said) = chain.verify(&["--addon=addons", "--verbose"]).exits(0);
        let minutes = start.elapsed().as_secs_f64() / 60.0;
        let how = if said.contains("KVM does not work") { "emulated" } else { "with KVM" };
        println!("round {round}, {how}: {minutes:.1} min (target {MOST_MINUTES})");
        said.lines().filter(|line| line.ends_with(" s")).for_each(|step| println!("  {step}"));
        longest = longest.max(minutes);
    }
    assert!(longest <= MOST_MINUTES, "a target was missed");
}
