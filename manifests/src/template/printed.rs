//! Replaces the user's risky values with stand-ins as a Jinja template prints them.
//!
//! Only the output changes, so the template's conditions and loops see the real values. What the
//! template itself spells out is left alone, since Salt's templates build JSON in variables.

use std::sync::{Arc, Mutex};

use minijinja::{Environment, Value, escape_formatter};

use super::mutable::lock;
use super::structure::{has_punctuation, is_risky, stand_in};

/// The name and the text of each risky value that was printed, in the order of their stand-ins.
#[derive(Clone, Default)]
pub(super) struct PrintedValues(Arc<Mutex<Vec<(String, String)>>>);

impl PrintedValues {
    /// Makes `environment` print stand-ins for `risky`, the user's values with their names.
    pub(super) fn replace_in(
        environment: &mut Environment<'_>,
        risky: Vec<(String, String)>,
    ) -> Self {
        let mut risky: Vec<_> = risky
            .into_iter()
            .map(|(name, text)| (name, unquoted(&text).to_ascii_lowercase()))
            .collect();
        // A value must be replaced before any shorter one that it contains.
        risky.sort_by_key(|(_, text)| std::cmp::Reverse(text.len()));
        let printed = Self::default();
        let log = printed.clone();
        environment.set_formatter(move |output, state, value| match value.as_str() {
            Some(text) if !value.is_safe() && is_risky(text) => {
                escape_formatter(output, state, &Value::from(log.replace(text, &risky)))
            }
            _ => escape_formatter(output, state, value),
        });
        printed
    }

    pub(super) fn names_and_texts(&self) -> (Vec<String>, Vec<String>) {
        lock(&self.0).iter().cloned().unzip()
    }

    /// `text` with a stand-in for each of `risky` that it holds, in any letter case.
    fn replace(&self, text: &str, risky: &[(String, String)]) -> String {
        let has_word = |text: &str| text.contains(char::is_alphanumeric);
        let mut model = text.to_owned();
        let mut lower = text.to_ascii_lowercase();
        // A separator such as `,` would also match the template's own punctuation.
        for (name, value) in risky.iter().filter(|(_, value)| has_word(value) || value == text) {
            while let Some(start) = lower.find(value.as_str()).filter(|_| has_punctuation(value)) {
                let range = start..start + value.len();
                let stand_in = self.add(name, &model[range.clone()]);
                model.replace_range(range.clone(), &stand_in);
                lower.replace_range(range, &stand_in);
            }
        }
        // The template may have cut the text out of a value, as `split` does.
        // A word such as `no` is part of too many values, so it must equal one.
        let is_source = |value: &str| {
            if has_punctuation(text) { value.contains(&lower) } else { value == lower }
        };
        let whole = risky.iter().find(|(_, value)| model == text && is_source(value));
        match whole {
            Some((name, _)) if has_word(text) => self.add(name, text),
            _ => model,
        }
    }

    /// Returns the stand-in for `text`.
    fn add(&self, name: &str, text: &str) -> String {
        let mut printed = lock(&self.0);
        let known = printed.iter().position(|(_, other)| other == text);
        stand_in(known.unwrap_or_else(|| {
            printed.push((name.to_owned(), text.to_owned()));
            printed.len() - 1
        }))
    }
}

/// `text` without the white space and double quotes around it.
///
/// Salt's own pillars hold ready-quoted values such as `"200m"`, which are one value all the same.
fn unquoted(text: &str) -> &str {
    let text = text.trim();
    text.strip_prefix('"').and_then(|text| text.strip_suffix('"')).unwrap_or(text)
}
