//! Prints the summary of a command that transfers many items: the errors, and a count for each
//! state.

use std::collections::BTreeMap;

use kbake_common::error::Report;
use kbake_common::progress::Progress;

use super::Outcome;
use crate::printer::Printer;

/// Prints the failures, and how many items are in each state.
pub(super) fn conclude<'a>(
    printer: &Printer,
    states: impl IntoIterator<Item = (&'static str, Option<&'a Report>)>,
) -> Outcome {
    let mut counts = BTreeMap::<_, usize>::new();
    // Group failures with the same cause: expired credentials, for example, fail every remaining
    // item.
    let mut failures = Vec::<(&Report, usize)>::new();
    for (state, failure) in states {
        *counts.entry(state).or_default() += 1;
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

    let counts = Vec::from_iter(counts.iter().map(|(state, count)| format!("{count} {state}")));
    if failures.is_empty() {
        printer.info(&counts.join(", "));
        return Outcome::Success;
    }
    printer.info(&format!("{}. What has arrived is kept, and a rerun resumes.", counts.join(", ")));
    Outcome::Failure
}
