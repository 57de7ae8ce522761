//! What a command returns.

use std::borrow::Borrow;

use kbake_common::error::Report;

use crate::printer::Printer;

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

impl Outcome {
    /// Prints each of `failures`. The outcome is a success only if there is none.
    pub(super) fn after_printing(
        failures: impl Iterator<Item: Borrow<Report>>,
        printer: &Printer,
    ) -> Self {
        let mut outcome = Self::Success;
        for report in failures {
            printer.error(report.borrow());
            outcome = Self::Failure;
        }
        outcome
    }
}
