//! One table of `kbake.toml`, whose values know their lines until they are read into a type.

use std::fmt;

use anyhow::{Error, Result, anyhow};
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::section::{Kind, Section};

pub(super) const HELP: &str =
    "docs/releases.md lists the keys, and `kbake release --schema` describes them";

/// A line and column of the file.
#[derive(Clone)]
pub(crate) struct Position(pub(super) String);

impl Position {
    pub(super) fn blame(&self, message: impl fmt::Display, hint: impl Into<String>) -> Error {
        anyhow!("{message}").context(format!("cannot read {self}")).hint(hint).invalid()
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone)]
pub(crate) struct Table {
    pub(super) section: Section,
    pub(crate) position: Position,
    /// Sorted by key. A list has one for each item, and a switch that is off has none.
    pub(super) entries: Vec<Entry>,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) key: String,
    pub(super) kind: Kind,
    /// A number is its digits, and a boolean `true` or `false`.
    pub(super) text: String,
    pub(super) position: Position,
}

impl Table {
    fn find(&self, key: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.key == key)
    }

    /// One table for each combination of the values of the matrix keys.
    pub(super) fn spread(&self) -> Vec<Self> {
        let mut tables = vec![self.clone()];
        for key in self.section.matrix {
            tables = tables.iter().flat_map(|table| table.one_for_each(key)).collect();
        }
        tables
    }

    fn one_for_each(&self, key: &str) -> Vec<Self> {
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

    /// Puts each blank's text in place of its `{name}`.
    pub(crate) fn fill(&self, blanks: &[(&str, &str)]) -> Self {
        let mut table = self.clone();
        for entry in &mut table.entries {
            for (name, text) in blanks {
                entry.text = entry.text.replace(&format!("{{{name}}}"), text);
            }
        }
        table
    }

    /// What a lock of format 1 stores of it. Released locks rely on exactly this JSON.
    ///
    /// It changes with the keys and values, and not with their layout or the comments.
    pub(super) fn digest(&self) -> Digest {
        let pair = |entry: &Entry| match entry.kind {
            Kind::Switch => json!([entry.key, null]),
            _ => json!([entry.key, entry.text]),
        };
        Digest::of(Value::from_iter(self.entries.iter().map(pair)).to_string())
    }

    /// An error about `key`, at its line.
    pub(super) fn blame(&self, key: &str, message: impl fmt::Display, hint: &str) -> Error {
        self.find(key).map_or(&self.position, |entry| &entry.position).blame(message, hint)
    }

    /// Every field of `T` must have a default.
    pub(crate) fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        // Each alone first, since serde cannot say where a value of a flattened field stands.
        for entry in &self.entries {
            let alone = T::deserialize(self.to_json(std::slice::from_ref(entry)));
            alone.map_err(|error| self.explain(entry, &error))?;
        }
        self.check_keys_go_together()?;
        Ok(T::deserialize(self.to_json(&self.entries))?)
    }

    fn to_json(&self, entries: &[Entry]) -> Value {
        let mut object = json!({});
        for same_key in entries.chunk_by(|one, next| one.key == next.key) {
            let Entry { key, kind, text, .. } = &same_key[0];
            let texts = same_key.iter().map(|entry| &*entry.text);
            object[key] = match kind {
                Kind::Switch | Kind::Boolean => json!(text == "true"),
                Kind::Text => json!(text),
                Kind::List if self.section.with_commas.contains(&&**key) => {
                    texts.flat_map(|text| text.split(',')).collect()
                }
                Kind::List => texts.collect(),
            };
        }
        object
    }

    /// The message leaves out the value, which may hold a password.
    fn explain(&self, Entry { key, position, .. }: &Entry, error: &serde_json::Error) -> Error {
        let described = (self.section.keys)().into_iter().find(|it| it.name == *key);
        match described.map(|it| it.choices).filter(|choices| !choices.is_empty()) {
            Some(choices) => {
                position.blame(format!("`{key}` must be one of {}", choices.join(", ")), HELP)
            }
            None => position.blame(format!("`{key}` is wrong: {error}"), HELP),
        }
    }

    fn check_keys_go_together(&self) -> Result<()> {
        let (section, has) = (&self.section, |key| self.find(key).is_some());
        if let Some((key, other)) = section.conflicts.iter().find(|&&(a, b)| has(a) && has(b)) {
            return Err(self.blame(key, format!("`{key}` cannot go with `{other}`"), HELP));
        }
        let needed = section.needs.iter().filter(|(key, _)| has(key)).map(|(_, needed)| needed);
        match section.required.iter().chain(needed).find(|key| !has(key)) {
            Some(key) => {
                Err(self.position.blame(format!("{} needs `{key}`", section.title()), HELP))
            }
            None => Ok(()),
        }
    }
}
