//! Collects the entries to add to mappings, to replace in them and to remove from them.

use std::collections::{BTreeMap, HashSet};

use indexmap::IndexMap;

use super::changes::{Changes, NewValue};
use super::indent::{step_around, step_in};
use super::writer::Writer;
use crate::yaml::{IntendedChange, Node, Splice, line_end};

/// Changes to the mappings of one text. A mapping that several containers share is changed once.
#[derive(Default)]
pub(super) struct Patch<'n, 'a> {
    mappings: BTreeMap<usize, Changes<'n, 'a>>,
    /// The offsets of the containers. Their `resources` are compared with the wanted amounts, and
    /// not with the old tree.
    pub(super) containers: HashSet<usize>,
}

impl<'n, 'a> Patch<'n, 'a> {
    /// Changes `key` where it is written, which a merge key can put in another mapping.
    pub(super) fn change(
        &mut self,
        container: &'n Node<'a>,
        mapping: &'n Node<'a>,
        key: &str,
        new: Option<NewValue>,
    ) {
        let mapping = mapping.find(key).map_or(mapping, |(owner, _)| owner).resolved();
        let fresh = || Changes { mapping, container, entries: IndexMap::new() };
        self.mappings
            .entry(mapping.span.start)
            .or_insert_with(fresh)
            .entries
            .entry(key.into())
            .or_insert(new);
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

impl IntendedChange for Patch<'_, '_> {
    fn skips(&self, mapping: &Node<'_>, key: &str, aliased: bool) -> bool {
        let changes_key = |changes: &Changes<'_, '_>| changes.entries.contains_key(key);
        // An edited mapping is still compared where something other than a container aliases it.
        key == "resources" && self.containers.contains(&mapping.span.start)
            || !aliased && self.mappings.get(&mapping.span.start).is_some_and(changes_key)
    }
}
