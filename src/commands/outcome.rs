//! What a command returns.

/// How a command ended. It has already printed its result and errors, so this only sets the exit
/// status.
pub(crate) enum Outcome {
    Success,
    /// Part of the work failed, or a check found something.
    Failure,
    Interrupted(u8),
    /// The user's own command has ended with this status.
    Exited(u8),
}
