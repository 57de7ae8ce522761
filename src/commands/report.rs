//! How the verbs of a cloud's command show what each of its regions or other places gave.

use std::collections::BTreeMap;
use std::fmt::Display;

use anyhow::Result;
use kbake_common::error::Report;
use kbake_common::progress::Progress;
use kbake_release::cloud::{Fate, State, Tested};
use serde::Serialize;
use serde_json::{Value, json};

use super::outcome::Outcome;
use crate::printer::Printer;

/// What each place gave, or why it gave nothing.
pub(super) struct ByPlace<P, T>(pub(super) BTreeMap<P, Result<Vec<T>>>);

impl<P: Display, T: Serialize> ByPlace<P, T> {
    pub(super) fn items(&self) -> impl Iterator<Item = (&P, &T)> {
        self.0.iter().flat_map(|(place, items)| items.iter().flatten().map(move |it| (place, it)))
    }

    pub(super) fn failures(&self) -> impl Iterator<Item = Report> {
        self.0.values().filter_map(|items| items.as_ref().err()).map(Report::from)
    }

    /// `{PLACES: {PLACE: {KEY: [...]} or {"error": ...}}}`
    pub(super) fn json(&self, places: &str, key: &str) -> Value {
        let each = self.0.iter().map(|(place, items)| match items {
            Ok(items) => (place.to_string(), json!({ key: items })),
            Err(error) => (place.to_string(), json!({ "error": Report::from(error) })),
        });
        json!({ places: BTreeMap::from_iter(each) })
    }
}

/// Prints each failure, and fails if there is one.
pub(super) fn conclude(printer: &Printer, failures: impl Iterator<Item = Report>) -> Outcome {
    failures.fold(Outcome::Success, |_, report| {
        printer.error(&report);
        Outcome::Failure
    })
}

/// Says what can be done after publishing has failed. Each place comes with whether it has an image.
pub(super) fn advise(printer: &Printer, places: &[(State, bool)], dry_run: bool) {
    let has_failed_with_image = places.contains(&(State::Failed, true));
    if places.iter().any(|(state, _)| *state == State::Withheld) && !has_failed_with_image {
        printer.info("Nothing was changed. --keep-going publishes to the regions that passed.");
    } else if !dry_run && places.iter().any(|(state, _)| *state == State::Failed) {
        printer.info("What was published is kept, and a rerun does the rest.");
    }
}

pub(super) fn remind_of_plan(printer: &Printer, mut fates: impl Iterator<Item = Fate>) {
    if fates.any(|fate| fate == Fate::ToRemove) {
        printer.info("Nothing was removed. --yes carries out this plan.");
    }
}

pub(super) fn show_trial(printer: &Printer, tested: &Tested) -> Result<Outcome> {
    let Tested { image, machine, seconds, .. } = tested;
    let text = match machine {
        Some(_) => format!(
            "{image} has passed: cloud-init, the runtime and kubelet were right after {seconds} s\n"
        ),
        None => format!("{image} can be tried\n"),
    };
    printer.result(tested, text).map(|()| Outcome::Success)
}

pub(super) fn cell(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}
