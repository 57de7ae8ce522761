//! Waits for something to become true, and gives up as soon as waiting cannot help.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

/// Each look costs an emulated node about a tenth of this.
const INTERVAL: Duration = Duration::from_secs(4);
/// Longer than the two minutes that kubelet can let pass between two tries to mount a volume.
const PATIENCE: Duration = Duration::from_mins(3);

/// How near something is to being true, from the best to the worst.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum State {
    Ready,
    /// It is on its way.
    Waiting(String),
    /// It has a fault that can pass, but only soon.
    Doubtful {
        subject: String,
        fault: String,
    },
    /// It has a fault that stays.
    Hopeless(String),
}

impl State {
    pub(super) fn doubtful(subject: impl Into<String>, fault: impl Into<String>) -> Self {
        Self::Doubtful { subject: subject.into(), fault: fault.into() }
    }

    /// The state of all of `parts` together.
    pub(super) fn worst(parts: impl IntoIterator<Item = Self>) -> Self {
        parts.into_iter().max().unwrap_or(Self::Ready)
    }
}

/// Remembers what it is waiting for, so that a time-out can say so.
#[derive(Default)]
pub(super) struct Waiter {
    reason: Mutex<Option<String>>,
}

impl Waiter {
    /// Looks until the state is ready. A look that fails is a doubt, as a busy cluster drops some.
    // No `AsyncFn` here or above, since a future that calls one cannot be sent to another thread.
    pub(super) async fn until<F>(&self, look: impl Fn() -> F) -> Result<()>
    where
        F: Future<Output = Result<State>>,
    {
        let mut doubt = Doubt::default();
        loop {
            let failed = |error| State::doubtful("asking fails", format!("{error:#}"));
            let state = look().await.unwrap_or_else(failed);
            let Some(reason) = doubt.reason_to_wait(state, Instant::now())? else { return Ok(()) };
            self.note(reason);
            tokio::time::sleep(INTERVAL).await;
        }
    }

    pub(super) fn note(&self, reason: String) {
        *self.reason.lock().expect("no holder panics") = Some(reason);
    }

    /// What it last waited for, which it then forgets.
    pub(super) fn take_reason(&self) -> Option<String> {
        self.reason.lock().expect("no holder panics").take()
    }
}

/// The subject that is in doubt, and since when.
#[derive(Default)]
struct Doubt(Option<(String, Instant)>);

impl Doubt {
    /// There is none if `state` is ready, and an error if waiting cannot help.
    fn reason_to_wait(&mut self, state: State, now: Instant) -> Result<Option<String>> {
        let earlier = self.0.take();
        match state {
            State::Ready => Ok(None),
            State::Waiting(reason) => Ok(Some(reason)),
            State::Hopeless(fault) => bail!(fault),
            State::Doubtful { subject, fault } => {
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
        let (start, mut doubt) = (Instant::now(), Doubt::default());
        let end = |second| match doubt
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
        let lasting = outcome(|second| State::doubtful("pod a", format!("try {second}")));
        assert_eq!(lasting, ("for 180 s, pod a: try 180".into(), 180));

        let moving = |second| match second {
            ..150 | 300..450 | 800..900 => State::doubtful("pod a", ""),
            150..300 => State::doubtful("pod b", ""),
            450..800 => State::Waiting(String::new()),
            _ => State::Ready,
        };
        assert_eq!(outcome(moving), ("ready".into(), 900));
        assert_eq!(outcome(|_| State::Hopeless("no".into())), ("no".into(), 0));
    }
}
