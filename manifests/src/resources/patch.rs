//! Collects the entries to add to mappings, to replace in them and to remove from them.

use std::collections::BTreeMap;

use indexmap::IndexMap;

use super::indent::{step_around, step_in};
use super::policy::Amount;
use super::writer::Writer;
use crate::yaml::{Entry, Node, Splice, line_end};

/// A value to write.
#[derive(Clone)]
pub(super) enum New {
    Amount(Amount),
    Mapping(Vec<(String, New)>),
}

/// Changes to the mappings of one text. A mapping that several users change is changed once.
#[derive(Default)]
pub(super) struct Patch<'n, 'a> {
    mappings: BTreeMap<usize, Changes<'n, 'a>>,
}

/// The changes to one mapping.
pub(super) struct Changes<'n, 'a> {
    pub(super) mapping: &'n Node<'a>,
    /// The container that it belongs to, which shows how far the file indents.
    pub(super) container: &'n Node<'a>,
    /// `None` removes the key.
    entries: IndexMap<String, Option<New>>,
}

impl<'n, 'a> Patch<'n, 'a> {
    pub(super) fn change(
        &mut self,
        container: &'n Node<'a>,
        mapping: &'n Node<'a>,
        key: &str,
        new: Option<New>,
    ) {
        let mapping = mapping.resolved();
        let fresh = || Changes { mapping, container, entries: IndexMap::new() };
        self.mappings
            .entry(mapping.span.start)
            .or_insert_with(fresh)
            .entries
            .entry(key.into())
            .or_insert(new);
    }

    pub(super) fn touches(&self, mapping: &Node<'_>, key: &str) -> bool {
        self.mappings
            .get(&mapping.span.start)
            .is_some_and(|changes| changes.entries.contains_key(key))
    }

    pub(super) fn splices(&self, text: &str, root: &Node<'_>) -> Vec<Splice> {
        let line_break = match text.as_bytes()[line_end(text, 0)..] {
            [b'\r', b'\n', ..] => "\r\n",
            [b'\r', ..] => "\r",
            _ => "\n",
        };
        let usual = step_in(text, root).unwrap_or("  ".into());
        let mut splices = Vec::new();
        // Inner mappings start later, and their new lines must come before those of outer ones.
        for changes in self.mappings.values().rev() {
            let step = step_in(text, changes.container)
                .or_else(|| step_around(text, root, changes.container.span.start))
                .unwrap_or_else(|| usual.clone());
            let writer = Writer::new(text, line_break, changes, step);
            if changes.mapping.is_flow_mapping() {
                writer.flow(changes, &mut splices);
            } else {
                writer.block(changes, &mut splices);
            }
        }
        splices
    }
}

impl<'n, 'a> Changes<'n, 'a> {
    /// The changes to keys that the mapping has.
    pub(super) fn existing(&self) -> impl Iterator<Item = (&'n Entry<'a>, Option<&New>)> {
        self.mapping
            .entries()
            .iter()
            .filter_map(|entry| Some((entry, self.entries.get(entry.name())?.as_ref())))
    }

    pub(super) fn added(&self) -> Vec<(String, New)> {
        let is_new = |key: &String| self.mapping.entries().iter().all(|entry| entry.name() != key);
        let added = self.entries.iter().filter(|(key, _)| is_new(key));
        added.filter_map(|(key, new)| Some((key.clone(), new.clone()?))).collect()
    }

    pub(super) fn removes(&self, entry: &Entry<'_>) -> bool {
        matches!(self.entries.get(entry.name()), Some(None))
    }
}
