//! The image's own apt sources, which name the public archives and never a mirror.

use kbake_common::http::redact;
use serde_json::{Value, json};

use super::Parts;
use crate::lock::AptSource;
use crate::sandbox::Entry;

/// The repositories as templates see them. `key` is the path of the key, if kbake adds one.
pub(super) fn sources(parts: &Parts) -> Vec<Value> {
    let describe = |source: &AptSource| {
        let repository = parts.recipe.repositories.iter().find(|it| it.name == source.name)?;
        Some(json!({
            "url": redact(&repository.url),
            "suite": repository.suite,
            "components": repository.components,
            "archived": repository.archived,
            "key": key_path(parts, source),
        }))
    };
    parts.apt_sources.iter().filter_map(describe).collect()
}

pub(super) fn keys(parts: &Parts) -> Vec<Entry> {
    let entry =
        |source: &AptSource| Some(Entry::file(key_path(parts, source)?, source.key.clone()));
    parts.apt_sources.iter().filter_map(entry).collect()
}

fn key_path(parts: &Parts, source: &AptSource) -> Option<String> {
    (!source.key.is_empty())
        .then(|| format!("{}/kbake-{}.gpg", parts.recipe.apt_key_folder, source.name))
}
