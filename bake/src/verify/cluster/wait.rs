//! Polls the cluster until a condition holds, and gives up early when waiting cannot help.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use parking_lot::Mutex;

/// The time between polls. One poll takes an emulated node about a tenth of this.
const INTERVAL: Duration = Duration::from_secs(4);
/// How long one thing may keep failing. kubelet can wait two minutes between two tries to mount a
/// volume.
const PATIENCE: Duration = Duration::from_mins(3);

/// The state of a pod, a node or another condition, from the best to the worst.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum State {
    Ready,
    /// It is not ready yet, and nothing is wrong. The text says what it is waiting for.
    Waiting(String),
    /// It has a fault that may clear. It counts as failed if the same `subject` fails for
    /// [`PATIENCE`].
    Failing {
        subject: String,
        fault: String,
    },
    /// It has a fault that will not clear.
    Failed(String),
}

impl State {
    pub(super) fn failing(subject: impl Into<String>, fault: impl Into<String>) -> Self {
        Self::Failing { subject: subject.into(), fault: fault.into() }
    }

    /// The worst of the states in `parts`, or `Ready` if there are none.
    pub(super) fn worst(parts: impl IntoIterator<Item = Self>) -> Self {
        parts.into_iter().max().unwrap_or(Self::Ready)
    }
}

/// Polls for a condition. It remembers what it last waited for, so that a timeout's message can
/// name that.
#[derive(Default)]
pub(super) struct Waiter {
    reason: Mutex<Option<String>>,
}

impl Waiter {
    /// Calls `poll` until it returns `Ready`. An error counts as `Failing`, as a busy cluster drops
    /// requests.
    // `poll` is not an `AsyncFn`, because a future that calls one is not `Send`.
    pub(super) async fn until<F>(&self, poll: impl Fn() -> F) -> Result<()>
    where
        F: Future<Output = Result<State>>,
    {
        let mut timer = FailureTimer::default();
        loop {
            let failed =
                |error| State::failing("the request to the cluster fails", format!("{error:#}"));
            let state = poll().await.unwrap_or_else(failed);
            let Some(reason) = timer.reason_to_wait(state, Instant::now())? else { return Ok(()) };
            self.note(reason);
            tokio::time::sleep(INTERVAL).await;
        }
    }

    pub(super) fn note(&self, reason: String) {
        *self.reason.lock() = Some(reason);
    }

    /// Returns what it last waited for, and forgets it.
    pub(super) fn take_reason(&self) -> Option<String> {
        self.reason.lock().take()
    }
}

/// The subject that is failing, and since when.
#[derive(Default)]
struct FailureTimer(Option<(String, Instant)>);

impl FailureTimer {
    /// Why to go on waiting, or `None` if `state` is ready. Fails if waiting cannot help.
    fn reason_to_wait(&mut self, state: State, now: Instant) -> Result<Option<String>> {
        let earlier = self.0.take();
        match state {
            State::Ready => Ok(None),
            State::Waiting(reason) => Ok(Some(reason)),
            State::Failed(fault) => bail!(fault),
            State::Failing { subject, fault } => {
                let reason = format!("{subject}: {fault}");
                let since =
                    earlier.filter(|(it, _)| *it == subject).map_or(now, |(_, since)| since);
                if now - since >= PATIENCE {
                    bail!("for {} s, {reason}", PATIENCE.as_secs());
                }
                self.0 = Some((subject, since));
                Ok(Some(reason))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How a wait ends, and after how many seconds, if `state` gives the state at each second.
    fn outcome(state: impl Fn(u64) -> State) -> (String, u64) {
        let (start, mut timer) = (Instant::now(), FailureTimer::default());
        let end = |second| match timer
            .reason_to_wait(state(second), start + Duration::from_secs(second))
        {
            Ok(Some(_)) => None,
            Ok(None) => Some(("ready".to_owned(), second)),
            Err(error) => Some((error.to_string(), second)),
        };
        (0..1000).find_map(end).unwrap()
    }

    #[test]
    fn only_a_lasting_doubt_about_one_subject_ends_the_wait() {
        let lasting = outcome(|second| State::failing("pod a", format!("try {second}")));
        assert_eq!(lasting, ("for 180 s, pod a: try 180".into(), 180));

        let moving = |second| match second {
            ..150 | 300..450 | 800..900 => State::failing("pod a", ""),
            150..300 => State::failing("pod b", ""),
            450..800 => State::Waiting(String::new()),
            _ => State::Ready,
        };
        assert_eq!(outcome(moving), ("ready".into(), 900));
        assert_eq!(outcome(|_| State::Failed("no".into())), ("no".into(), 0));
    }
}
