//! What a recipe's values must be like.

use anyhow::{Context, Result};
use kbake_common::error::Advise;
use kbake_common::reject;

pub(super) fn required<T>(key: &str, value: Option<T>) -> Result<T> {
    let hint = "add it, or start from a built-in recipe with `extends = \"trixie\"`";
    value.with_context(|| format!("it has no `{key}`")).hint(hint)
}

/// A name that also goes into paths and configuration files.
pub(super) fn word(key: &str, text: String) -> Result<String> {
    restricted(key, text, "-._")
}

/// GRUB's and the shell's quoting differ, and an argument passes through both.
pub(super) fn kernel_argument(text: String) -> Result<String> {
    restricted("kernel argument", text, "+,-./:=@_")
}

pub(super) fn restricted(key: &str, text: String, marks: &str) -> Result<String> {
    if text.is_empty() || !text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c)) {
        reject!("the {key} {text:?} is not allowed"; "use only letters, digits and {marks}");
    }
    Ok(text)
}
