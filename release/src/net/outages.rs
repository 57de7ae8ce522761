//! Gives up on a server that stays down, so that a thousand files do not each wait for it.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use kbake_common::fail;
use parking_lot::Mutex;
use reqwest::StatusCode;
use url::Origin;

/// How long a server may fail without a break. It is longer than a restart or a load balancer's
/// failover.
const PATIENCE: Duration = Duration::from_secs(120);

/// Whether the status means that the server is failing as a whole, and not just for this request.
pub(super) fn is_outage(status: StatusCode) -> bool {
    matches!(status.as_u16(), 500 | 502..=504)
}

/// For each server that is failing, the times of its first and its latest failure in a row.
#[derive(Default)]
pub(super) struct Outages(Mutex<HashMap<Origin, (Instant, Instant)>>);

impl Outages {
    pub(super) fn note(&self, server: Origin, is_down: bool, now: Instant) {
        let mut outages = self.0.lock();
        if is_down {
            outages.entry(server).or_insert((now, now)).1 = now;
        } else {
            outages.remove(&server);
        }
    }

    pub(super) fn check(&self, server: &Origin) -> Result<()> {
        let outages = self.0.lock();
        if outages.get(server).is_some_and(|(first, latest)| *latest - *first >= PATIENCE) {
            fail!("the server has been out of reach or failing for {PATIENCE:?}";
                "check that it is up, and the address, the network and HTTP(S)_PROXY");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unbroken_outage_ends_the_attempts_and_only_on_that_server() {
        let [down, flaky] =
            ["http://a.test", "http://b.test"].map(|it| url::Url::parse(it).unwrap().origin());
        let (outages, start) = (Outages::default(), Instant::now());
        for step in 0..3 {
            assert!(outages.check(&down).is_ok());
            outages.note(down.clone(), true, start + PATIENCE / 2 * step);
            outages.note(flaky.clone(), step != 1, start + PATIENCE / 2 * step);
        }
        assert!(outages.check(&down).is_err() && outages.check(&flaky).is_ok());
    }
}
