//! Parses `KEY=VALUE`, the form in which properties, labels and tags are given.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Context, Result};
use kbake_common::reject;

#[derive(Clone)]
pub(super) struct KeyValue(String, String);

impl FromStr for KeyValue {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (key, value) = text.split_once('=').context("write it like team=platform")?;
        Ok(Self(key.trim().to_owned(), value.to_owned()))
    }
}

/// Fails if a key is given twice.
pub(super) fn to_map(pairs: &[KeyValue]) -> Result<BTreeMap<String, String>> {
    let mut map = BTreeMap::new();
    for KeyValue(key, value) in pairs {
        if map.insert(key.clone(), value.clone()).is_some() {
            reject!("the key {key:?} is given twice"; "leave one out");
        }
    }
    Ok(map)
}
