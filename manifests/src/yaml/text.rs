//! Works on YAML's source text: finds its documents, lines and escapes, and applies edits to it.

use std::ops::Range;

use memchr::memmem;

use super::{Entry, Node, Style};

/// Cuts `text` between documents without parsing it, so that each piece can be parsed alone.
pub(crate) fn pieces(text: &str) -> Vec<Range<usize>> {
    let lines_starting =
        |start: &'static str| memmem::find_iter(text.as_bytes(), start).map(|at| at + 1);
    let cuts: Vec<_> =
        if text.starts_with('%') || lines_starting("\n%").any(|at| is_directive(&text[at..])) {
            // A directive such as `%YAML` belongs to the document after the next `---`, so do not cut.
            Vec::new()
        } else {
            // No scalar may hold `---` at the start of a line, so each one there separates documents.
            let is_marker =
                |at: &usize| text.as_bytes().get(at + 3).is_none_or(u8::is_ascii_whitespace);
            lines_starting("\n---").filter(is_marker).collect()
        };
    // jq prints one object after another, which kubectl reads too.
    let cuts = if cuts.is_empty() && text.trim_start().starts_with('{') {
        lines_starting("\n{").filter(|&at| text[..at].trim_end().ends_with('}')).collect()
    } else {
        cuts
    };
    let starts = [0].into_iter().chain(cuts.iter().copied());
    starts.zip(cuts.iter().copied().chain([text.len()])).map(|(start, end)| start..end).collect()
}

fn is_directive(line: &str) -> bool {
    line.starts_with("%YAML") || line.starts_with("%TAG")
}

/// The offset of the start of the line that holds `at`.
pub(crate) fn line_start(text: &str, at: usize) -> usize {
    memchr::memrchr2(b'\n', b'\r', &text.as_bytes()[..at]).map_or(0, |end| end + 1)
}

/// The offset of the line break after `at`, or of the end of the text.
pub(crate) fn line_end(text: &str, at: usize) -> usize {
    memchr::memchr2(b'\n', b'\r', &text.as_bytes()[at..]).map_or(text.len(), |end| at + end)
}

/// A range of a text, and what takes its place.
pub(crate) type Splice = (Range<usize>, String);

/// The line break that `text` uses.
pub(crate) fn line_break(text: &str) -> &'static str {
    if text.contains("\r\n") { "\r\n" } else { "\n" }
}

/// Adds `key: value` after the first one-line entry of `mapping`, in that mapping's style.
pub(crate) fn insert_entry(
    text: &str,
    mapping: &Node<'_>,
    key: &str,
    value: &str,
) -> Option<Splice> {
    if mapping.is_flow_mapping() {
        let end = mapping.entries().first()?.value.span.end;
        return Some((end..end, format!(", {key}: {value}")));
    }
    let is_one_line = |entry: &&Entry<'_>| {
        entry.value.text().is_some() && entry.value.span.end <= line_end(text, entry.key.span.start)
    };
    let start = mapping.entries().iter().find(is_one_line)?.key.span.start;
    let (indent, end) = (" ".repeat(start - line_start(text, start)), line_end(text, start));
    Some((end..end, format!("{}{indent}{key}: {value}", line_break(text))))
}

/// Applies `splices`, or returns the offset at which two overlap. Insertions keep their order.
pub(crate) fn splice(text: &str, mut splices: Vec<Splice>) -> Result<String, usize> {
    splices.sort_by_key(|(range, _)| (range.start, range.end));
    let added: usize = splices.iter().map(|(_, new)| new.len()).sum();
    let (mut edited, mut done) = (String::with_capacity(text.len() + added), 0);
    for (range, new) in splices {
        edited += text.get(done..range.start).ok_or(range.start)?;
        edited += &new;
        done = range.end;
    }
    Ok(edited + text.get(done..).ok_or(done)?)
}

/// Finds words of a scalar's value in the text that it was parsed from, left to right.
///
/// Folding and indentation change only white space, so the value's other characters are the
/// text's, in order, once its escapes are read.
pub(crate) struct Offsets<'t> {
    text: &'t str,
    value: &'t str,
    style: Style,
    in_text: usize,
    in_value: usize,
}

impl<'t> Offsets<'t> {
    pub(crate) fn new(text: &'t str, scalar: &'t Node<'_>) -> Self {
        let (value, style) = scalar.scalar().unwrap_or(("", Style::Plain));
        let quote = usize::from(matches!(style, Style::SingleQuoted | Style::DoubleQuoted));
        Self { text, value, style, in_text: scalar.resolved().span.start + quote, in_value: 0 }
    }

    /// The range of the source text that spells `word`. That is a range of the value, and must come
    /// after the one of the previous call.
    pub(crate) fn find(&mut self, word: Range<usize>) -> Option<Range<usize>> {
        let value = self.value;
        let count = |range: Range<usize>| {
            Some(value.get(range)?.chars().filter(|c| !c.is_whitespace()).count())
        };
        let (before, within) = (count(self.in_value..word.start)?, count(word.clone())?);
        self.in_value = word.end;
        let first = self.nth(before)?;
        Some(first.start..self.take(within.checked_sub(1)?).last().unwrap_or(first).end)
    }

    /// How many bytes of source text spell the next character, and whether that character is visible.
    fn spelling(&self) -> Option<(usize, bool)> {
        let rest = self.text.get(self.in_text..)?;
        let mut chars = rest.chars();
        let code = |digits: usize| u32::from_str_radix(rest.get(2..2 + digits)?, 16).ok();
        let visible = |code| char::from_u32(code).is_none_or(|c| !c.is_whitespace());
        Some(match (self.style, chars.next()?) {
            (Style::SingleQuoted, '\'') => (2, true),
            (Style::DoubleQuoted, '\\') => match chars.next()? {
                'x' => (4, visible(code(2)?)),
                // JSON spells one character as a pair of surrogates.
                'u' if (0xd800..0xdc00).contains(&code(4)?) => (12, true),
                'u' => (6, visible(code(4)?)),
                'U' => (10, visible(code(8)?)),
                other => (2, !other.is_whitespace() && !"tnvfrN_LP".contains(other)),
            },
            (_, other) => (other.len_utf8(), !other.is_whitespace()),
        })
    }
}

impl Iterator for Offsets<'_> {
    /// The range of the source text that spells the next character that is not white space.
    type Item = Range<usize>;

    fn next(&mut self) -> Option<Range<usize>> {
        loop {
            let (length, visible) = self.spelling()?;
            self.in_text += length;
            if visible {
                return Some(self.in_text - length..self.in_text);
            }
        }
    }
}
