//! Comparing two maps.

use std::collections::{BTreeMap, BTreeSet};

/// In order, the keys that only one map has, and those whose values differ.
pub fn differing<'a, K: Ord, V: PartialEq>(
    first: &'a BTreeMap<K, V>,
    second: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = &'a K> {
    let keys = BTreeSet::from_iter(first.keys().chain(second.keys()));
    keys.into_iter().filter(|key| first.get(key) != second.get(key))
}
