//! Reads three things that YAML forbids and kubectl accepts: `"it\'s"`, `"a"#comment` and `[-, a]`.
//!
//! The parser is given a copy in which each is replaced by valid YAML of the same length. So every
//! offset in the copy also holds for the real text, which is the one that is edited.

use std::ops::Range;

use granit_parser::{ErrorKind, ScanError};

use super::text::line_end;

/// Replaces `\'` in the copy, since YAML has no escape of two bytes for a single quote.
const ESCAPED_NUL: &str = "\\0";

/// A copy of a text, with the mistakes that kubectl accepts repaired.
pub(super) struct RepairedCopy {
    pub(super) text: String,
    /// The offsets of the scalars that were repaired.
    scalars: Vec<usize>,
}

impl RepairedCopy {
    pub(super) fn new(text: &str) -> Self {
        Self { text: text.to_owned(), scalars: Vec::new() }
    }

    /// Repairs the text that `error` points to. Returns false if kubectl would reject it too.
    pub(super) fn repair(&mut self, error: &ScanError) -> bool {
        let at = error.marker().byte_offset().unwrap_or(self.text.len());
        let rest = self.text.get(at..).unwrap_or_default();
        match error.kind() {
            ErrorKind::CommentNotSeparated if rest.starts_with('#') => {
                let end = line_end(&self.text, at);
                self.text.replace_range(at..end, &" ".repeat(end - at));
                return true;
            }
            ErrorKind::PlainScalarStartsWithDashFlowIndicator if rest.starts_with('-') => {
                self.text.replace_range(at..=at, "_");
            }
            ErrorKind::UnknownQuotedScalarEscape if !escaped_quotes(rest).is_empty() => {
                for quote in escaped_quotes(rest) {
                    self.text.replace_range(at + quote..at + quote + 2, ESCAPED_NUL);
                }
            }
            _ => return false,
        }
        self.scalars.push(at);
        true
    }

    /// The value that kubectl reads where the copy has the scalar `value`.
    pub(super) fn restore(&self, value: &str, span: &Range<usize>) -> String {
        match (self.scalars.contains(&span.start), value) {
            (false, _) => value.to_owned(),
            (true, "_") => "-".to_owned(),
            (true, _) => value.replace('\0', "'"),
        }
    }
}

/// The offset of each `\'` in the double-quoted scalar with which `text` starts.
fn escaped_quotes(text: &str) -> Vec<usize> {
    let (mut bytes, mut found) = (text.bytes().enumerate().skip(1), Vec::new());
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'"' => break,
            b'\\' => found.extend(bytes.next().filter(|&(_, next)| next == b'\'').map(|_| at)),
            _ => {}
        }
    }
    found
}
