//! Stops a command on SIGINT or SIGTERM.

use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;

use super::Outcome;

/// How long to wait for the command to notice the signal and clean up, if it is busy reading or
/// computing.
const GRACE: Duration = Duration::from_millis(500);

/// A signal's number, and a channel that the command closes when it has noticed the signal.
type Stop = (u8, oneshot::Sender<()>);

/// Runs `work` until it ends or a signal arrives. On a signal, `work` is dropped, which runs its
/// clean-up.
pub(super) fn interruptible(work: impl Future<Output = Result<Outcome>>) -> Result<Outcome> {
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(async {
        let signals = [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?];
        let (stop, stopped) = oneshot::channel();
        // Watch for signals on a worker thread, since `work` may block this one.
        tokio::spawn(watch(signals, stop));
        tokio::pin!(work);
        tokio::select! {
            outcome = &mut work => outcome,
            Ok((number, _told)) = stopped => Ok(Outcome::Interrupted(number)),
        }
    });
    // Do not wait for a thread that is still hashing a large file.
    runtime.shutdown_background();
    outcome
}

async fn watch([mut interrupt, mut terminate]: [Signal; 2], stop: oneshot::Sender<Stop>) {
    let number = tokio::select! {
        _ = interrupt.recv() => 2,
        _ = terminate.recv() => 15,
    };
    let (tell, told) = oneshot::channel();
    if stop.send((number, tell)).is_ok() && tokio::time::timeout(GRACE, told).await.is_err() {
        // Exit at once. Every command can be rerun after a kill, so only the clean-up is skipped.
        std::process::exit(128 + i32::from(number));
    }
}
