//! One table of `kbake.toml`. Each value keeps its line, so that an error can point to it.

use std::error::Error as _;
use std::fmt;

use anyhow::{Error, Result, anyhow};
use clap::error::{ContextKind, ContextValue, ErrorKind};
use derive_more::Display;
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use serde_json::{Value, json};

use super::section::{Kind, Section};

pub(super) const HELP: &str =
    "docs/releases.md lists the keys, and `kbake release --schema` describes them";

/// A place in the file, as `FILE:LINE:COLUMN`.
#[derive(Clone, Display)]
pub(crate) struct Position(pub(super) String);

impl Position {
    /// An error about the input at this place.
    pub(super) fn error(&self, message: impl fmt::Display, hint: impl Into<String>) -> Error {
        anyhow!("{message}").context(format!("cannot read {self}")).hint(hint).invalid()
    }
}

#[derive(Clone)]
pub(crate) struct Table {
    pub(super) section: Section,
    pub(crate) position: Position,
    /// Sorted by key. A list has one entry for each item, and a switch that is `false` has none.
    pub(super) entries: Vec<Entry>,
}

/// One value of a key.
#[derive(Clone)]
pub(super) struct Entry {
    pub(super) key: String,
    pub(super) kind: Kind,
    /// The value as a flag would take it: a string, a number's digits, `true` or `false`.
    pub(super) text: String,
    pub(super) position: Position,
}

impl Table {
    fn find(&self, key: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.key == key)
    }

    /// One table for each combination of the values of the section's matrix keys.
    pub(super) fn expand_matrix(&self) -> Vec<Self> {
        let mut tables = vec![self.clone()];
        for key in self.section.matrix {
            tables = tables.iter().flat_map(|table| table.one_for_each_value(key)).collect();
        }
        tables
    }

    fn one_for_each_value(&self, key: &str) -> Vec<Self> {
        let (values, rest): (Vec<_>, Vec<_>) =
            self.entries.iter().cloned().partition(|entry| entry.key == key);
        if values.is_empty() {
            return vec![self.clone()];
        }
        let with = |value| Self { entries: [&rest[..], &[value]].concat(), ..self.clone() };
        values.into_iter().map(with).collect()
    }

    /// Removes `key`, and returns its value.
    pub(super) fn take(&mut self, key: &str) -> Option<String> {
        let value = self.find(key).map(|entry| entry.text.clone());
        self.entries.retain(|entry| entry.key != key);
        value
    }

    /// A copy of the table with each placeholder `{name}` replaced by its text.
    pub(crate) fn fill(&self, placeholders: &[(&str, &str)]) -> Self {
        let mut table = self.clone();
        for entry in &mut table.entries {
            for (name, text) in placeholders {
                entry.text = entry.text.replace(&format!("{{{name}}}"), text);
            }
        }
        table
    }

    /// The digest of the keys and values, which layout and comments do not change.
    ///
    /// Existing locks hold this digest, so the JSON that is hashed must stay exactly as it is.
    pub(super) fn digest(&self) -> Digest {
        let pair = |entry: &Entry| {
            // `referrers` was a switch in kbake 0.2.0, and is still hashed as one.
            if entry.kind == Kind::Switch || entry.key == "referrers" {
                (entry.text == "true").then(|| json!([entry.key, null]))
            } else {
                Some(json!([entry.key, entry.text]))
            }
        };
        Digest::of(Value::from_iter(self.entries.iter().filter_map(pair)).to_string())
    }

    /// An error that points to the line of `key`, or to the table if it has no such key.
    pub(super) fn error(&self, key: &str, message: impl fmt::Display, hint: &str) -> Error {
        self.find(key).map_or(&self.position, |entry| &entry.position).error(message, hint)
    }

    /// Reads the table into `T`, the type that its section was made of.
    ///
    /// The entries go to clap as flags, so a key has its flag's parser, default and rules.
    pub(crate) fn parse<T: clap::Args>(&self) -> Result<T> {
        let flags = self.entries.iter().map(|entry| match entry.kind {
            Kind::Switch => format!("--{}", entry.key),
            _ => format!("--{}={}", entry.key, entry.text),
        });
        let matches = (self.section.parser)().try_get_matches_from(flags);
        let matches = matches.map_err(|error| self.explain(&error))?;
        if let Some(key) = self.section.required.iter().find(|key| self.find(key).is_none()) {
            return Err(self.missing(key));
        }
        Ok(T::from_arg_matches(&matches)?)
    }

    fn missing(&self, key: &str) -> Error {
        self.position.error(format!("{} needs `{key}`", self.section.title()), HELP)
    }

    /// Rewords clap's error for the file. It leaves out the value, which may hold a password.
    fn explain(&self, error: &clap::Error) -> Error {
        let texts = |kind| match error.get(kind) {
            Some(ContextValue::String(text)) => std::slice::from_ref(text),
            Some(ContextValue::Strings(texts)) => texts,
            _ => &[],
        };
        let first = |kind| texts(kind).first().map_or("", String::as_str);
        let key = key_of(first(ContextKind::InvalidArg));
        let problem = match (error.kind(), texts(ContextKind::ValidValue), error.source()) {
            (ErrorKind::MissingRequiredArgument, ..) => return self.missing(key),
            (ErrorKind::ArgumentConflict, ..) => {
                format!("cannot go with `{}`", key_of(first(ContextKind::PriorArg)))
            }
            (_, choices @ [_, ..], _) => format!("must be one of {}", choices.join(", ")),
            (.., Some(cause)) => format!("is wrong: {cause}"),
            (kind, ..) => format!("is wrong: {kind}"),
        };
        let message = format!("`{key}` {problem}");
        let value = first(ContextKind::InvalidValue);
        match self.entries.iter().find(|entry| entry.key == key && entry.text == value) {
            Some(entry) => entry.position.error(message, HELP),
            None => self.error(key, message, HELP),
        }
    }
}

/// The key of a flag that clap shows as `--size <SIZE>`.
fn key_of(flag: &str) -> &str {
    let name = flag.trim_start_matches(['<', '-']);
    name.split([' ', '[', '=', '|']).next().unwrap_or(name)
}
