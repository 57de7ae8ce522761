//! Comparing two maps.

use std::collections::{BTreeMap, BTreeSet};

/// The keys that only one map has or whose values differ, in order.
pub fn differing<'a, K: Ord, V: PartialEq>(
    first: &'a BTreeMap<K, V>,
    second: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = &'a K> {
    let keys = BTreeSet::from_iter(first.keys().chain(second.keys()));
    keys.into_iter().filter(|key| first.get(key) != second.get(key))
}

/// Names the first few keys in which two maps differ, for a message. `None` if the maps are equal.
pub fn list_differing<V: PartialEq>(
    first: &BTreeMap<String, V>,
    second: &BTreeMap<String, V>,
) -> Option<String> {
    let names = Vec::from_iter(differing(first, second).map(String::as_str));
    match &names[..] {
        [] => None,
        [first, second, _, _, ..] => {
            Some(format!("{first}, {second} and {} more", names.len() - 2))
        }
        few => Some(few.join(", ")),
    }
}
