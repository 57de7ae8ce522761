//! Prints the summary of a command that transfers many items: the errors, and a count for each
//! state.

use std::collections::BTreeMap;
use std::fmt::Display;

use itertools::Itertools;
use kbake_common::error::Report;
use kbake_common::progress::Progress;

use super::Outcome;
use crate::printer::Printer;

/// Prints the failures, and how many items are in each state.
pub(super) fn conclude<'a>(
    printer: &Printer,
    states: impl IntoIterator<Item = (impl Display, Option<&'a Report>)>,
) -> Outcome {
    let mut counts = BTreeMap::<_, usize>::new();
    // Group failures with the same cause: expired credentials, for example, fail every remaining
    // item.
    let mut failures = Vec::<(&Report, usize)>::new();
    for (state, failure) in states {
        *counts.entry(state.to_string()).or_default() += 1;
        let Some(report) = failure else { continue };
        match failures.iter_mut().find(|(first, _)| first.causes[1..] == report.causes[1..]) {
            Some((_, more)) => *more += 1,
            None => failures.push((report, 0)),
        }
    }
    for &(report, more) in &failures {
        let mut report = report.clone();
        if more > 0 {
            report.causes[0] += &format!(", nor {more} more for the same reason");
        }
        printer.error(&report);
    }

    let counts = counts.iter().map(|(state, count)| format!("{count} {state}")).join(", ");
    if failures.is_empty() {
        printer.info(&counts);
        return Outcome::Success;
    }
    printer.info(&format!("{counts}. What has arrived is kept, and a rerun resumes."));
    Outcome::Failure
}
