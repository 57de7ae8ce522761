//! `KEY=VALUE`, as properties, labels and tags are written.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Context, Result};
use kbake_common::reject;

use crate::options::values::Parsed;

#[derive(Clone)]
pub(super) struct Pair(String, String);

impl FromStr for Pair {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (key, value) = text.split_once('=').context("write it like team=platform")?;
        Ok(Self(key.trim().to_owned(), value.to_owned()))
    }
}

pub(super) fn to_map(pairs: &[Parsed<Pair>]) -> Result<BTreeMap<String, String>> {
    let mut map = BTreeMap::new();
    for Pair(key, value) in pairs.iter().map(Parsed::get) {
        if map.insert(key.clone(), value).is_some() {
            reject!("the key {key:?} is given twice"; "leave one out");
        }
    }
    Ok(map)
}
