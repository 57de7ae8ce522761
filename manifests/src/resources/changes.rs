//! What is to change in one mapping of a manifest.

use indexmap::IndexMap;

use super::amounts::Amount;
use crate::yaml::{Entry, Node};

/// A value to write.
#[derive(Clone)]
pub(super) enum NewValue {
    Amount(Amount),
    Mapping(Vec<(String, NewValue)>),
}

/// The changes to one mapping.
pub(super) struct Changes<'n, 'a> {
    pub(super) mapping: &'n Node<'a>,
    /// The container that the mapping is in. New lines copy its indentation.
    pub(super) container: &'n Node<'a>,
    /// The new value of each key. `None` removes the key.
    pub(super) entries: IndexMap<String, Option<NewValue>>,
}

impl<'n, 'a> Changes<'n, 'a> {
    /// The changes to keys that the mapping has.
    pub(super) fn existing(&self) -> impl Iterator<Item = (&'n Entry<'a>, Option<&NewValue>)> {
        self.mapping
            .entries()
            .iter()
            .filter_map(|entry| Some((entry, self.entries.get(entry.name())?.as_ref())))
    }

    pub(super) fn added(&self) -> Vec<(String, NewValue)> {
        let is_new = |key: &String| self.mapping.entries().iter().all(|entry| entry.name() != key);
        let added = self.entries.iter().filter(|(key, _)| is_new(key));
        added.filter_map(|(key, new)| Some((key.clone(), new.clone()?))).collect()
    }

    pub(super) fn removes(&self, entry: &Entry<'_>) -> bool {
        matches!(self.entries.get(entry.name()), Some(None))
    }
}
