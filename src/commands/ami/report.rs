//! How the verbs of `kbake ami` show what each region gave.

use std::collections::BTreeMap;

use anyhow::Result;
use kbake_common::error::Report;
use kbake_release::ami::Region;
use serde::Serialize;
use serde_json::{Value, json};

use crate::commands::Outcome;
use crate::printer::Printer;

/// What each region gave, or why it gave nothing.
pub(super) struct ByRegion<T>(pub(super) BTreeMap<Region, Result<Vec<T>>>);

impl<T: Serialize> ByRegion<T> {
    pub(super) fn items(&self) -> impl Iterator<Item = (&Region, &T)> {
        self.0.iter().flat_map(|(region, items)| items.iter().flatten().map(move |it| (region, it)))
    }

    pub(super) fn failures(&self) -> impl Iterator<Item = Report> {
        self.0.values().filter_map(|items| items.as_ref().err()).map(Report::from)
    }

    /// `{"regions": {REGION: {KEY: [...]} or {"error": ...}}}`
    pub(super) fn json(&self, key: &str) -> Value {
        let regions = self.0.iter().map(|(region, items)| match items {
            Ok(items) => (region, json!({ key: items })),
            Err(error) => (region, json!({ "error": Report::from(error) })),
        });
        json!({ "regions": BTreeMap::from_iter(regions) })
    }
}

/// Prints each failure, and fails if there is one.
pub(super) fn conclude(printer: &Printer, failures: impl Iterator<Item = Report>) -> Outcome {
    failures.fold(Outcome::Success, |_, report| {
        printer.error(&report);
        Outcome::Failure
    })
}

pub(super) fn cell(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}
