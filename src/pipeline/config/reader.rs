//! Splits `kbake.toml` into tables, and refuses unknown keys and values of the wrong type.

use std::ops::Range;

use anyhow::Result;
use kbake_common::error::{odd_space, position};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::section::{Key, Kind, Section};
use super::table::{Entry, HELP, Position, Table};
use super::types::TOP;
use super::unknown_keys::suggest;

const FORMAT: &str = "1";

pub(super) struct Reader<'a> {
    /// The file's name, for messages.
    pub(super) name: &'a str,
    pub(super) text: &'a str,
    /// The kinds of table that the file can have.
    pub(super) sections: &'a [Section],
}

impl Reader<'_> {
    /// The file's tables. The first is the top level.
    pub(super) fn tables(&self) -> Result<Vec<Table>> {
        // Build the message here: toml's own quotes the faulty line, which may hold a password.
        let document = DeTable::parse(self.text).map_err(|error| {
            let span = error.span().unwrap_or_default();
            let usual = "text goes in quotes, and a key is given once in its table";
            let hint = odd_space(self.text, span.start).unwrap_or_else(|| usual.to_owned());
            self.position(span).error(error.message().trim(), hint)
        })?;
        let mut top = document.into_inner();
        // Check the format first, so that a newer format's keys are not reported as typos.
        top.remove("format").map_or(Ok(()), |format| self.check_format(&format))?;

        let mut tables = Vec::new();
        for section in self.sections.iter().filter(|it| it.lacks_feature.is_none()) {
            if let Some(value) = top.remove(section.name) {
                tables.extend(self.tables_of(section, &value)?);
            }
        }
        tables.insert(0, self.table(&TOP, &top, 0..0)?);
        Ok(tables)
    }

    fn check_format(&self, format: &Spanned<DeValue>) -> Result<()> {
        let hint = match format.get_ref().as_integer() {
            Some(number) if number.as_str() == FORMAT => return Ok(()),
            Some(_) => "upgrade kbake",
            None => "use no quotes",
        };
        let message = format!("this kbake reads only `format = {FORMAT}`");
        Err(self.position(format.span()).error(message, hint))
    }

    fn tables_of(&self, section: &Section, value: &Spanned<DeValue>) -> Result<Vec<Table>> {
        let read = |item: &Spanned<DeValue>| {
            let Some(keys) = item.get_ref().as_table() else {
                let message = format!("`{}` must be a table", section.name);
                let hint = format!("write {} on a line above its keys", section.title());
                return Err(self.position(item.span()).error(message, hint));
            };
            self.table(section, keys, item.span())
        };
        items(value, section.repeats).iter().map(read).collect()
    }

    fn table(&self, section: &Section, written: &DeTable, span: Range<usize>) -> Result<Table> {
        let (keys, mut entries) = (section.keys(), Vec::new());
        for (name, value) in written {
            let (position, name): (_, &str) = (self.position(name.span()), name.get_ref());
            let Some(key) = keys.iter().find(|key| key.name == name) else {
                let message = format!("{} has no key `{name}`", section.title());
                return Err(position.error(message, suggest(self.sections, section, name)));
            };
            let values = items(value, section.takes_list(key));
            if values.is_empty() && section.matrix.contains(&name) {
                let hint = "name at least one, or leave the key out";
                return Err(position.error(format!("`{name}` is empty"), hint));
            }
            for value in values {
                entries.extend(self.entry(key, value)?);
            }
        }
        entries.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(Table { section: *section, position: self.position(span), entries })
    }

    fn entry(&self, key: &Key, value: &Spanned<DeValue>) -> Result<Option<Entry>> {
        let position = self.position(value.span());
        let refuse =
            |fault: &str, hint: &str| Err(position.error(format!("`{}` {fault}", key.name), hint));
        let text = match (key.kind, value.get_ref()) {
            (Kind::Switch, DeValue::Boolean(false)) => return Ok(None),
            (Kind::Switch | Kind::Boolean, DeValue::Boolean(is_on)) => is_on.to_string(),
            (Kind::Switch | Kind::Boolean, _) => {
                return refuse("is true or false", "use no quotes");
            }
            // Allow `mirror = ""`: a file may have it, and it does no harm in a release that bakes
            // nothing.
            (_, DeValue::String(text)) if text.is_empty() && key.name != "mirror" => {
                return refuse("is empty", HELP);
            }
            (_, DeValue::String(text)) => text.to_string(),
            (_, DeValue::Integer(number)) if number.radix() == 10 => number.as_str().into(),
            (_, DeValue::Array(_)) => return refuse("takes one value here", HELP),
            (_, DeValue::Table(_)) => {
                let hint = "write each pair as one text, such as [\"KEY=VALUE\"]";
                return refuse("takes text, not a table", hint);
            }
            // Refuse other types. As a float, the version 1.30 would become 1.3.
            _ => return refuse("takes text", "put it in quotes"),
        };
        Ok(Some(Entry { key: key.name.clone(), kind: key.kind, text, position }))
    }

    fn position(&self, span: Range<usize>) -> Position {
        Position(format!("{}:{}", self.name, position(self.text, span.start)))
    }
}

/// The items of `value` if it is a list and `may_be_list`, and else `value` alone.
fn items<'v, 'i>(value: &'v Spanned<DeValue<'i>>, may_be_list: bool) -> &'v [Spanned<DeValue<'i>>] {
    match value.get_ref() {
        DeValue::Array(items) if may_be_list => items,
        _ => std::slice::from_ref(value),
    }
}
