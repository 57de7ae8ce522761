//! Output that the subcommands share: results by place, their errors, and the examples in the help.

use std::collections::BTreeMap;

use anyhow::Result;
use kbake_common::error::Report;
use serde_json::{Value, json};

use crate::clouds::interface::Cloud;

/// For each region or other place, its items or the error that prevented listing them.
pub(super) struct ByPlace<T>(pub(super) BTreeMap<String, Result<Vec<T>>>);

impl<T> ByPlace<T> {
    /// Every item, with the name of its place.
    pub(super) fn items(&self) -> Vec<(&str, &T)> {
        let mut all = Vec::new();
        for (place, items) in &self.0 {
            all.extend(items.iter().flatten().map(|item| (place.as_str(), item)));
        }
        all
    }

    pub(super) fn failures(&self) -> impl Iterator<Item = Report> {
        self.0.values().filter_map(|items| items.as_ref().err()).map(Report::from)
    }

    /// `{"places": {PLACE: {KEY: [ITEM, ...]}}}`. A place that failed has `error` instead of `KEY`.
    pub(super) fn json<C: Cloud>(&self, key: &str, item_json: fn(&T) -> Value) -> Value {
        let places = self.0.iter().map(|(place, items)| match items {
            Ok(items) => (place, json!({ key: Vec::from_iter(items.iter().map(item_json)) })),
            Err(error) => (place, json!({ "error": Report::from(error) })),
        });
        json!({ C::PLACES_KEY: BTreeMap::from_iter(places) })
    }
}

/// The example at the end of a subcommand's help.
pub(super) fn example<C: Cloud>(words: &[&str]) -> String {
    format!("Example:\n  kbake {} {}", C::NAME, words.join(" "))
}
