//! The time from the kernel's start to kubelet's, with kubeadm's images preloaded and with none.

use serde_json::json;

use crate::chain::Chain;
use crate::cost::{median, rounds};
use crate::guest::{KUBELET_START, numbers_from_first_boot};
use crate::support::Run;

const MOST_RATIO: f64 = 1.1;

pub(crate) fn run() {
    let chains = [(); 2].map(|()| Chain::new("kubernetes"));
    let [bare, preloaded] = &chains;
    bare.bake(&[]).succeeds();
    preloaded.fetch(&["--kubernetes", preloaded.kubernetes().to_str().unwrap()]);
    preloaded.bake(&["--preload=usb", "--preload=kubeadm"]).succeeds();

    let mut times = [Vec::new(), Vec::new()];
    for round in 1..=rounds() {
        let both = chains.each_ref().map(|chain| {
            let [microseconds] =
                numbers_from_first_boot(&chain.path("node"), json!({}), KUBELET_START, false);
            microseconds / 1e6
        });
        println!("round {round}: {:.1} s with no image, {:.1} s preloaded", both[0], both[1]);
        times.iter_mut().zip(both).for_each(|(times, seconds)| times.push(seconds));
    }
    let [bare, preloaded] = times.map(|times| median(times, |&seconds| seconds));
    let ratio = preloaded / bare;
    println!(
        "medians: {bare:.1} s and {preloaded:.1} s, or {ratio:.2} times (target {MOST_RATIO})"
    );
    assert!(ratio <= MOST_RATIO, "a target was missed");
}
