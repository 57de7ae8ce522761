//! Checks of the values in a recipe.

use anyhow::{Context, Result};
use kbake_common::error::Advise;
use kbake_common::reject;

pub(super) fn required<T>(key: &str, value: Option<T>) -> Result<T> {
    let hint = "add it, or start from a built-in recipe with `extends = \"trixie\"`";
    value.with_context(|| format!("it has no `{key}`")).hint(hint)
}

/// Checks that a name is a plain word, because it goes into paths and configuration files.
pub(super) fn word(key: &str, text: String) -> Result<String> {
    restricted(key, text, "-._")
}

/// Refuses a kernel argument that would need quoting. It passes through both the shell and GRUB,
/// which quote differently.
pub(super) fn kernel_argument(text: String) -> Result<String> {
    restricted("kernel argument", text, "+,-./:=@_")
}

pub(super) fn restricted(key: &str, text: String, marks: &str) -> Result<String> {
    if text.is_empty() || !text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c)) {
        reject!("the {key} {text:?} is not allowed"; "use only letters, digits and {marks}");
    }
    Ok(text)
}
