//! A table of `kbake.toml`, read as the flags that its keys are named after.
//!
//! The command line's own parser sees every value, so the two cannot come to differ.

use std::error::Error as _;
use std::fmt;
use std::ops::Range;

use anyhow::{Error, Result, anyhow};
use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, Command, FromArgMatches};
use kbake_common::digest::Digest;
use kbake_common::error::{Advise, nearest, position};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::shape::{Kind, SECTIONS, Shape, TOP};

const FORMAT: &str = "1";

/// A line and column of the file.
#[derive(Clone)]
pub(in crate::commands::release) struct Place(String);

impl Place {
    fn blame(&self, message: impl fmt::Display, hint: impl Into<String>) -> Error {
        anyhow!("{message}").context(format!("cannot read {self}")).hint(hint).invalid()
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone)]
pub(super) struct Table {
    pub(super) shape: &'static Shape,
    pub(super) place: Place,
    entries: Vec<Entry>,
}

/// One use of a flag.
#[derive(Clone)]
struct Entry {
    key: String,
    /// None for a switch that is on.
    value: Option<String>,
    place: Place,
}

impl Table {
    /// The values of `key`, in order.
    fn values(&self, key: &str) -> impl Iterator<Item = &str> {
        self.entries.iter().filter(move |it| it.key == key).filter_map(|it| it.value.as_deref())
    }

    /// One table for each combination of the values of the matrix keys.
    pub(super) fn spread(&self) -> Vec<Self> {
        self.shape.matrix.iter().fold(vec![self.clone()], |tables, key| {
            let split = |table: Self| {
                let (own, rest): (Vec<_>, Vec<_>) =
                    table.entries.iter().cloned().partition(|it| it.key == *key);
                let with =
                    |entry| Self { entries: [&rest[..], &[entry]].concat(), ..table.clone() };
                if own.is_empty() {
                    vec![table.clone()]
                } else {
                    own.into_iter().map(with).collect()
                }
            };
            tables.into_iter().flat_map(split).collect()
        })
    }

    /// Removes `key`, and returns its value.
    pub(super) fn take(&mut self, key: &str) -> Option<String> {
        let value = self.values(key).next().map(str::to_owned);
        self.entries.retain(|entry| entry.key != key);
        value
    }

    /// Puts each blank's text in place of its `{name}`.
    pub(super) fn fill(&self, blanks: &[(&str, &str)]) -> Self {
        let mut table = self.clone();
        for value in table.entries.iter_mut().filter_map(|entry| entry.value.as_mut()) {
            for (name, text) in blanks {
                *value = value.replace(&format!("{{{name}}}"), text);
            }
        }
        table
    }

    /// Changes with the keys and values, and not with their layout or the comments.
    pub(super) fn digest(&self) -> Digest {
        let pairs = Vec::from_iter(self.entries.iter().map(|entry| (&entry.key, &entry.value)));
        Digest::of(serde_json::json!(pairs).to_string())
    }

    /// An error about `key`, at its line.
    pub(super) fn blame(&self, key: &str, message: impl fmt::Display, hint: &str) -> Error {
        let entry = self.entries.iter().find(|entry| entry.key == key);
        entry.map_or(&self.place, |entry| &entry.place).blame(message, hint)
    }

    pub(super) fn parse<T: FromArgMatches>(&self) -> Result<T> {
        let flags = self.entries.iter().map(|Entry { key, value, .. }| match value {
            Some(value) => format!("--{key}={value}"),
            None => format!("--{key}"),
        });
        let matches = self.shape.command().try_get_matches_from(flags);
        matches.and_then(|it| T::from_arg_matches(&it)).map_err(|error| self.explain(&error))
    }

    /// Says in the file's terms what clap said, without the value, which may hold a password.
    fn explain(&self, error: &clap::Error) -> Error {
        let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
        let key_in = |kind| {
            let usage = context(kind);
            usage.trim_start_matches(['<', '-']).split([' ', '|']).next().unwrap_or("").to_owned()
        };
        let (key, value) = (key_in(ContextKind::InvalidArg), context(ContextKind::InvalidValue));
        let title = self.shape.title();
        let message = match (error.kind(), error.source()) {
            (ErrorKind::MissingRequiredArgument, _) => format!("{title} needs `{key}`"),
            (ErrorKind::ArgumentConflict, _) => {
                format!("`{key}` cannot go with `{}`", key_in(ContextKind::PriorArg))
            }
            (_, Some(cause)) => format!("`{key}` is wrong: {cause}"),
            _ if value.is_empty() => format!("`{key}` is empty"),
            _ => format!("`{key}` must be one of {}", context(ContextKind::ValidValue)),
        };
        let uses = || self.entries.iter().filter(|entry| entry.key == key);
        let entry = uses().find(|entry| entry.value.as_ref() == Some(&value)).or(uses().next());
        entry.map_or(&self.place, |entry| &entry.place).blame(message, HELP)
    }
}

const HELP: &str = "docs/releases.md lists the keys, and `kbake release --schema` describes them";

/// The text of a file, and its name for messages.
pub(super) struct Reader<'a> {
    pub(super) name: &'a str,
    pub(super) text: &'a str,
}

impl Reader<'_> {
    /// The top of the file, followed by its other tables.
    pub(super) fn tables(&self) -> Result<Vec<Table>> {
        // toml's own rendering quotes the line, which may hold a password.
        let document = DeTable::parse(self.text).map_err(|error| {
            let hint = "text goes in quotes, and a key is given once in its table";
            self.place(error.span().unwrap_or_default()).blame(error.message().trim(), hint)
        })?;
        let mut top = document.into_inner();
        // A newer format's new keys must not be reported as slips.
        if let Some(format) = top.remove("format")
            && format.get_ref().as_integer().is_none_or(|it| it.as_str() != FORMAT)
        {
            let message = format!("this kbake reads only `format = {FORMAT}`");
            let hint =
                if format.get_ref().is_integer() { "upgrade kbake" } else { "use no quotes" };
            return Err(self.place(format.span()).blame(message, hint));
        }
        let mut tables = Vec::new();
        for shape in SECTIONS {
            let Some(section) = top.remove(shape.name) else { continue };
            let items = match section.get_ref() {
                DeValue::Array(items) if shape.repeats => &items[..],
                _ => std::slice::from_ref(&section),
            };
            for item in items {
                let Some(keys) = item.get_ref().as_table() else {
                    let message = format!("`{}` must be a table", shape.name);
                    let hint = format!("write {} on a line above its keys", shape.title());
                    return Err(self.place(item.span()).blame(message, hint));
                };
                tables.push(self.table(shape, keys, item.span())?);
            }
        }
        tables.insert(0, self.table(&TOP, &top, 0..0)?);
        Ok(tables)
    }

    fn table(&self, shape: &'static Shape, keys: &DeTable, span: Range<usize>) -> Result<Table> {
        let (command, mut entries) = (shape.command(), Vec::new());
        for (key, value) in keys {
            let name: &str = key.get_ref();
            let Some(flag) = flags(&command).find(|(long, _)| *long == name) else {
                let message = format!("{} has no key `{name}`", shape.title());
                return Err(self.place(key.span()).blame(message, suggest(shape, name)));
            };
            let kind = shape.kind(flag.1);
            let values = match value.get_ref() {
                DeValue::Array(values) if kind == Kind::List => &values[..],
                _ => std::slice::from_ref(value),
            };
            if values.is_empty() && shape.matrix.contains(&name) {
                let hint = "name at least one, or leave the key out";
                return Err(self.place(key.span()).blame(format!("`{name}` is empty"), hint));
            }
            for value in values {
                entries.extend(self.entry(name, kind, value)?);
            }
        }
        entries.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(Table { shape, place: self.place(span), entries })
    }

    fn entry(&self, key: &str, kind: Kind, value: &Spanned<DeValue>) -> Result<Option<Entry>> {
        let place = self.place(value.span());
        let value = match (kind, value.get_ref()) {
            (Kind::Switch, DeValue::Boolean(false)) => return Ok(None),
            (Kind::Switch, DeValue::Boolean(true)) => None,
            (Kind::Boolean, DeValue::Boolean(on)) => Some(on.to_string()),
            (Kind::Switch | Kind::Boolean, _) => {
                return Err(place.blame(format!("`{key}` is true or false"), "use no quotes"));
            }
            (_, DeValue::String(text)) => Some(text.to_string()),
            (_, DeValue::Integer(number)) if number.radix() == 10 => Some(number.as_str().into()),
            (_, DeValue::Array(_)) => {
                return Err(place.blame(format!("`{key}` takes one value here"), HELP));
            }
            (_, DeValue::Table(_)) => {
                let hint = "write each pair as its flag takes it, such as [\"KEY=VALUE\"]";
                return Err(place.blame(format!("`{key}` takes text, not a table"), hint));
            }
            // As a number, 1.30 would be 1.3.
            _ => return Err(place.blame(format!("`{key}` takes text"), "put it in quotes")),
        };
        Ok(Some(Entry { key: key.to_owned(), value, place }))
    }

    fn place(&self, span: Range<usize>) -> Place {
        Place(format!("{}:{}", self.name, position(self.text, span.start)))
    }
}

/// Each flag of `command` that is a key, with its name.
pub(super) fn flags(command: &Command) -> impl Iterator<Item = (&str, &Arg)> {
    let shown = command.get_arguments().filter(|flag| !flag.is_hide_set());
    shown.filter_map(|flag| Some((flag.get_long()?, flag)))
}

/// What may have been meant by `name`, which `shape` does not have.
fn suggest(shape: &Shape, name: &str) -> String {
    let has = |other: &&Shape| flags(&other.command()).any(|(long, _)| long == name);
    let command = shape.command();
    let sections = SECTIONS.iter().map(|it| it.name).filter(|_| shape.name.is_empty());
    let names = Vec::from_iter(flags(&command).map(|(long, _)| long).chain(sections));
    let home = std::iter::once(&TOP).chain(SECTIONS).find(has);
    match (nearest(name, names.iter().copied()), home) {
        _ if name == "ami" && cfg!(not(feature = "aws")) => {
            "this kbake was built without the `aws` feature; install a default build".to_owned()
        }
        (Some(near), _) => format!("did you mean `{near}`?"),
        (None, Some(home)) => format!("it belongs in {}", home.title()),
        (None, None) => format!("its keys are {}", names.join(", ")),
    }
}
