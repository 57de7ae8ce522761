//! `kbake mirror` through a bad network, and after a kill.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::{kill_when, mirror};
use crate::images::bakes::turn;
use crate::support::Run;
use crate::transfers::rig::MIB;
use crate::transfers::rig::proxy::{Action, Harm, Proxy, Request};
use crate::transfers::rig::registry::Registry;

fn is_layer_upload(request: &Request) -> bool {
    request.size() > MIB
}

/// Does `action` to the first of each request that `aim` picks.
fn once_each(server: &Registry, aim: fn(&Request) -> bool, action: Action) -> Proxy {
    let mut seen = HashSet::new();
    Proxy::start(&server.host, move |request| {
        // Each attempt at an upload has an address of its own, and the same digest.
        let what = request.target.rsplit("digest=").next().unwrap().to_owned();
        let first = aim(request) && seen.insert((request.method.clone(), what));
        if first { action.clone() } else { Action::Pass }
    })
}

#[test]
fn a_body_that_is_cut_stalled_or_corrupted_is_sent_again() {
    let _turn = turn();
    let (from, to) = (Registry::start(), Registry::start());
    let digest = from.seed("app:1", &[(1, 2 * MIB)]);
    for (index, harm) in [Harm::Reset, Harm::Stall, Harm::Corrupt].into_iter().enumerate() {
        let reads = once_each(&from, |it| it.is("GET", "/app/"), Action::Downstream(harm));
        let writes = Proxy::watching(&to.host);
        mirror(&reads.host, &["app:1"], &format!("{}/read{index}", writes.host))
            .arg("--timeout=2s")
            .succeeds();
        assert_eq!(to.verified_digest(&format!("read{index}/app:1")), digest);
        assert!(reads.count("GET", "/app/") >= 6, "a manifest and two blobs, twice each");
        assert!(writes.requests(|it| it.status == Some(400)).is_empty(), "damage was passed on");

        let writes = Proxy::scripted(&to.host, is_layer_upload, vec![Action::Upstream(harm)]);
        mirror(&from.host, &["app:1"], &format!("{}/write{index}", writes.host))
            .arg("--timeout=2s")
            .succeeds();
        assert_eq!(to.verified_digest(&format!("write{index}/app:1")), digest);
        assert!(writes.requests(is_layer_upload).len() >= 2);
    }
}

#[test]
fn every_request_survives_a_failure_and_a_lost_reply() {
    let (from, to) = (Registry::start(), Registry::start());
    let digest = from.seed("app:1", &[(1, 2 * MIB)]);
    let faults =
        [("500", Action::status(500)), ("503", Action::status(503)), ("lost", Action::LoseReply)];
    for (prefix, fault) in faults {
        let [reads, writes] = [&from, &to].map(|server| once_each(server, |_| true, fault.clone()));
        mirror(&reads.host, &["app:1"], &format!("{}/{prefix}", writes.host)).succeeds();
        assert_eq!(to.verified_digest(&format!("{prefix}/app:1")), digest);
        assert_eq!(writes.count("PUT", "/manifests/1"), 2);
        assert_eq!(writes.moved()[0] / MIB, 2, "a blob that had arrived was sent again");
    }
}

#[test]
fn retry_after_is_honoured_at_both_ends() {
    let (from, to) = (Registry::start(), Registry::start());
    let digest = from.seed("app:1", &[(1, 100)]);
    let aim =
        |request: &Request| request.is("GET", "/manifests/") || request.is("PUT", "/manifests/");
    let proxies = [&from, &to].map(|server| once_each(server, aim, Action::busy(2)));
    mirror(&proxies[0].host, &["app:1"], &proxies[1].host).succeeds();
    assert_eq!(to.verified_digest("app:1"), digest);
    for proxy in proxies {
        let [first, second] = &proxy.requests(aim)[..] else { panic!("not two attempts") };
        assert!(second.arrived - first.arrived >= Duration::from_secs(2));
    }
}

#[test]
fn a_slow_transfer_outlives_its_timeout_many_times_over() {
    let _turn = turn();
    let (from, to) = (Registry::start(), Registry::start());
    let digests =
        [("read:1", 1), ("write:1", 2)].map(|(name, seed)| from.seed(name, &[(seed, 3 * MIB)]));
    let slow = Harm::BytesPerSecond(300 << 10);
    let reads = once_each(&from, |it| it.is("GET", "/read/"), Action::Downstream(slow));
    let writes = once_each(&to, |it| it.is("PUT", "/write/"), Action::Upstream(slow));

    let start = Instant::now();
    mirror(&reads.host, &["read:1", "write:1"], &writes.host).arg("--timeout=2s").succeeds();
    assert!(start.elapsed() > Duration::from_secs(10));
    assert_eq!(writes.requests(is_layer_upload).len(), 2);
    assert_eq!(["read:1", "write:1"].map(|name| to.verified_digest(name)), digests);
}

#[test]
fn after_a_kill_only_the_missing_blobs_are_sent() {
    let (from, to) = (Registry::start(), Registry::start());
    let digest = from.seed("app:1", &[1, 2, 3, 4].map(|seed| (seed, 2 * MIB)));
    let script = vec![Action::Pass, Action::Pass, Action::Upstream(Harm::Stall)];
    let first = Proxy::scripted(&to.host, is_layer_upload, script);
    let mut command = mirror(&from.host, &["app:1"], &first.host);
    kill_when(command.arg("--jobs=1"), || first.requests(is_layer_upload).len() == 3);
    assert!(!to.has("app:1"));

    let second = Proxy::watching(&to.host);
    mirror(&from.host, &["app:1"], &second.host).succeeds();
    assert_eq!(second.moved()[0] / MIB, 4);
    assert_eq!(to.verified_digest("app:1"), digest);
}
