//! Turns the changes to a mapping into splices, in the style of the text around it.

use std::ops::Range;

use super::amounts::Amount;
use super::changes::{Changes, NewValue};
use super::indent::indent;
use crate::yaml::{Entry, Node, Splice, Style, line_end, line_start};

/// Writes new entries into one mapping, in the style of its existing entries.
pub(super) struct Writer<'t> {
    text: &'t str,
    line_break: &'t str,
    /// The indentation of the mapping's keys, if they stand on lines of their own.
    indent: Option<String>,
    /// The white space that one more level of indentation adds.
    step: String,
    json: bool,
    /// What follows a colon or a comma within a line.
    space: &'static str,
}

impl<'t> Writer<'t> {
    pub(super) fn new(
        text: &'t str,
        line_break: &'t str,
        changes: &Changes<'_, '_>,
        step: String,
    ) -> Self {
        let model = changes.mapping.entries().first().or(changes.container.entries().first());
        let json = changes.mapping.is_flow_mapping()
            && model
                .is_some_and(|model| matches!(model.key.scalar(), Some((_, Style::DoubleQuoted))));
        let compact =
            json && model.is_some_and(|model| model.value.span.start == model.key.span.end + 1);
        Self {
            text,
            line_break,
            indent: indent(text, changes.mapping),
            step,
            json,
            space: if compact { "" } else { " " },
        }
    }

    pub(super) fn block(&self, changes: &Changes<'_, '_>, splices: &mut Vec<Splice>) {
        let indent = self.indent.as_deref().unwrap_or_default();
        for (entry, new) in changes.existing() {
            match new {
                None => self.remove_lines(entry, splices),
                Some(NewValue::Amount(amount)) => {
                    splices.push(self.replace(entry, self.amount(amount, Some(&entry.value))))
                }
                // The old value is empty, as in `resources: {}`, and a block mapping replaces it.
                Some(NewValue::Mapping(entries)) => {
                    let (value, end) = (&entry.value.span, self.end_of_line(entry));
                    let before = self.text[..value.start].trim_end_matches([' ', '\t']);
                    // Helm's `toYaml` puts the `{}` on a line of its own, which must go too.
                    splices.push(if before.ends_with(['\n', '\r']) && !value.is_empty() {
                        self.remove_line(value.clone())
                    } else {
                        (before.len()..value.end, String::new())
                    });
                    splices
                        .push((end..end, self.lines(entries, &format!("{indent}{}", self.step))));
                }
            }
        }
        // New keys go after `image`, where people usually write `resources`.
        let entries = changes.mapping.entries();
        if let Some(last) = entries.iter().rfind(|entry| entry.name() == "image").or(entries.last())
        {
            let end = self.end_of_line(last);
            splices.push((end..end, self.lines(&changes.added(), indent)));
        }
    }

    /// Removes the line of an entry and those of its children, but not their comments.
    fn remove_lines(&self, entry: &Entry<'_>, splices: &mut Vec<Splice>) {
        let nested =
            entry.value.is_mapping() && !entry.value.is_flow_mapping() && !entry.value.is_alias();
        let end = if nested { entry.key.span.end } else { self.end_of(entry) };
        splices.push(self.remove_line(entry.key.span.start..end));
        if nested {
            entry.value.entries().iter().for_each(|child| self.remove_lines(child, splices));
        }
    }

    /// Removes the range, which starts a line. The whole line goes, unless a comment follows the range.
    fn remove_line(&self, Range { start, end }: Range<usize>) -> Splice {
        let rest = &self.text[end..line_end(self.text, end)];
        let range = match rest.find('#') {
            Some(comment) => start..end + comment,
            None => {
                let before = &self.text[..line_start(self.text, start)];
                let before = before.strip_suffix('\n').unwrap_or(before);
                before.strip_suffix('\r').unwrap_or(before).len()..end + rest.len()
            }
        };
        (range, String::new())
    }

    fn lines(&self, entries: &[(String, NewValue)], indent: &str) -> String {
        let line = |(key, new): &(String, NewValue)| {
            let value = match new {
                NewValue::Amount(amount) => format!(" {}", self.amount(amount, None)),
                NewValue::Mapping(entries) => {
                    self.lines(entries, &format!("{indent}{}", self.step))
                }
            };
            format!("{}{indent}{key}:{value}", self.line_break)
        };
        entries.iter().map(line).collect()
    }

    pub(super) fn flow(&self, changes: &Changes<'_, '_>, splices: &mut Vec<Splice>) {
        let (entries, indent) = (changes.mapping.entries(), self.indent.as_deref());
        for (entry, new) in changes.existing() {
            splices.extend(
                new.map(|new| {
                    self.replace(entry, self.flow_value(new, Some(&entry.value), indent))
                }),
            );
        }
        let mut added = self.flow_entries(&changes.added(), indent);
        let Some(last) = entries.last() else {
            let inside = changes.mapping.span.start + 1;
            return splices.push((inside..inside, added));
        };
        // If the last entry is removed, the new entries take its place.
        let mut entries = entries;
        if changes.removes(last) && !added.is_empty() {
            splices.push((last.key.span.start..self.end_of(last), std::mem::take(&mut added)));
        } else if let [.., previous, _] = entries
            && changes.removes(last)
        {
            splices.push(self.remove_between(self.end_of(previous), last));
            entries = &entries[..entries.len() - 1];
        }
        for pair in entries.windows(2).filter(|pair| changes.removes(&pair[0])) {
            let (end, next) = (self.end_of(&pair[0]), pair[1].key.span.start);
            let end = self.text[end..next].find('#').map_or(next, |comment| end + comment);
            splices.push((pair[0].key.span.start..end, String::new()));
        }
        if !added.is_empty() {
            let end = self.end_of(last);
            splices.push((end..end, self.separator(indent) + &added));
        }
    }

    /// Removes the last entry of a flow mapping, with the comma after `start` unless a comment follows that.
    fn remove_between(&self, start: usize, last: &Entry<'_>) -> Splice {
        let commented = self.text[start..last.key.span.start].contains('#');
        let end = self.end_of(last);
        if commented {
            return (
                last.key.span.start..end + usize::from(self.text[end..].starts_with(',')),
                String::new(),
            );
        }
        (start..end, String::new())
    }

    fn flow_entries(&self, entries: &[(String, NewValue)], indent: Option<&str>) -> String {
        let quote = if self.json { "\"" } else { "" };
        let entry = |(key, new): &(String, NewValue)| {
            format!("{quote}{key}{quote}:{}{}", self.space, self.flow_value(new, None, indent))
        };
        entries.iter().map(entry).collect::<Vec<_>>().join(&self.separator(indent))
    }

    fn flow_value(&self, new: &NewValue, old: Option<&Node<'_>>, indent: Option<&str>) -> String {
        match (new, indent) {
            (NewValue::Amount(amount), _) => self.amount(amount, old),
            (NewValue::Mapping(entries), None) => {
                format!("{{{}}}", self.flow_entries(entries, None))
            }
            (NewValue::Mapping(entries), Some(indent)) => {
                let (line_break, inner) = (self.line_break, format!("{indent}{}", self.step));
                format!(
                    "{{{line_break}{inner}{}{line_break}{indent}}}",
                    self.flow_entries(entries, Some(&inner))
                )
            }
        }
    }

    fn separator(&self, indent: Option<&str>) -> String {
        indent.map_or_else(
            || format!(",{}", self.space),
            |indent| format!(",{}{indent}", self.line_break),
        )
    }

    /// Spells an amount with the quotes of the value that it replaces, or else with its own.
    fn amount(&self, Amount { quantity, style }: &Amount, old: Option<&Node<'_>>) -> String {
        let old = old.filter(|old| !old.is_null()).and_then(Node::scalar).map(|(_, style)| style);
        match (old.filter(|&old| old != Style::Plain).or(*style), self.json) {
            (Some(Style::Plain), _) => quantity.to_string(),
            (Some(Style::SingleQuoted), false) => format!("'{quantity}'"),
            (None | Some(Style::Verbatim), false) if quantity.is_safe_unquoted() => {
                quantity.to_string()
            }
            _ => format!("\"{quantity}\""),
        }
    }

    fn replace(&self, entry: &Entry<'_>, value: String) -> Splice {
        let end = self.end_of(entry);
        if entry.value.span.is_empty() {
            (end..end, format!(" {value}"))
        } else {
            (entry.value.span.start..end, value)
        }
    }

    /// Where an entry's last visible character ends. With no value, that is its colon.
    fn end_of(&self, entry: &Entry<'_>) -> usize {
        let end = self.text[..entry.value.span.end].trim_end().len();
        let rest = &self.text[end..];
        rest.trim_start_matches(' ')
            .strip_prefix(':')
            .map_or(end, |after| end + rest.len() - after.len())
    }

    fn end_of_line(&self, entry: &Entry<'_>) -> usize {
        line_end(self.text, self.end_of(entry))
    }
}
