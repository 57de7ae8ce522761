//! What a command returns.

/// How a command ended that has said all there is to say.
pub(crate) enum Outcome {
    Success,
    /// Part of the work failed, or a check found something.
    Failure,
    Interrupted(u8),
}
