//! The paragraphs of a `Release`, an index or a `control` file, read as leniently as apt reads them.

use anyhow::{Context, Result};
use deb822_fast::borrowed::{BorrowedParagraph, iter_paragraphs_borrowed};

pub(super) struct Fields<'a>(BorrowedParagraph<'a>);

impl Fields<'_> {
    /// The value of the field `name`, which is empty if there is no such field.
    pub(super) fn optional(&self, name: &str) -> String {
        // Most fields are absent. An error for each would be slow where `RUST_BACKTRACE` is set.
        self.get(name).unwrap_or_default()
    }

    pub(super) fn required(&self, name: &str) -> Result<String> {
        self.get(name).with_context(|| format!("it has no {name} field"))
    }

    fn get(&self, name: &str) -> Option<String> {
        Some(self.0.get_field(name)?.join().trim().to_owned())
    }

    /// Whether the field has one of apt's words for yes.
    pub(super) fn is_yes(&self, name: &str) -> bool {
        ["yes", "true", "with", "on", "enable", "1"].contains(&&*self.optional(name).to_lowercase())
    }
}

/// Calls `read` for each paragraph of `text`. Windows line ends and lines that belong to no field
/// are tolerated, so that one sloppy entry does not spoil a whole index.
pub(super) fn map_paragraphs<T>(text: &str, read: impl Fn(&Fields) -> T) -> Vec<T> {
    let parse = |paragraph: &str| {
        let fields = iter_paragraphs_borrowed(paragraph).next()?.ok()?;
        Some(read(&Fields(fields)))
    };
    let without_stray_lines = |paragraph: &str| {
        let is_in_field = |line: &&str| line.contains(':') || line.starts_with([' ', '\t']);
        String::from_iter(paragraph.split_inclusive('\n').filter(is_in_field))
    };
    // An index has tens of megabytes, so it is copied only if it must be.
    let unix_text = text.contains('\r').then(|| text.replace("\r\n", "\n"));
    (unix_text.as_deref().unwrap_or(text).split("\n\n"))
        .filter_map(|paragraph| parse(paragraph).or_else(|| parse(&without_stray_lines(paragraph))))
        .collect()
}
