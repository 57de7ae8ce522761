//! The user's own values for the templates of overlays.

use std::collections::BTreeSet;

use anyhow::Result;
use kbake_common::error::nearest;
use kbake_common::reject;
use serde_json::{Map, Value};

use crate::setting_names::{SET, VALUES};

/// The user's values for templates.
#[derive(Debug, Clone, Default)]
pub struct OwnValues {
    /// The top-level variables.
    pub variables: Map<String, Value>,
    /// The dotted keys that an overlay's template must read, or else they are taken for typos.
    pub must_be_read: Vec<String>,
    /// Whether they come from a file that other users of the host cannot read.
    pub are_private: bool,
}

impl OwnValues {
    /// The variables that the templates use, given the dotted `names` in those. The others cannot
    /// change the image, so a lock does not pin them.
    pub(super) fn used_by(&self, names: &BTreeSet<String>) -> Result<Map<String, Value>> {
        let is_read = |key: &str| names.iter().any(|name| overlap(name, key));
        if let Some(key) = self.must_be_read.iter().find(|key| !is_read(key)) {
            let hint = match nearest(key, names.iter().map(String::as_str)) {
                Some(near) => format!("did you mean {near}?"),
                None => {
                    "leave it out, or use it in an overlay's file whose name ends in .j2".into()
                }
            };
            reject!("no template reads {key}, which {SET} gives a value"; "{hint}");
        }
        Ok(self.variables.clone().into_iter().filter(|(name, _)| is_read(name)).collect())
    }
}

/// Whether one of two dotted names is the other, or a part of it.
fn overlap(one: &str, other: &str) -> bool {
    one.split('.').zip(other.split('.')).all(|(one, other)| one == other)
}

/// Adds the user's `variables` to kbake's own.
pub(super) fn add(variables: &Map<String, Value>, mut built_in: Value) -> Result<Value> {
    for (name, value) in variables {
        if built_in.get(name).is_some() {
            reject!(
                "kbake sets the template value `{name}` itself";
                "give yours another name in {SET} or {VALUES}, such as `site.{name}`"
            );
        }
        built_in[name] = value.clone();
    }
    Ok(built_in)
}
