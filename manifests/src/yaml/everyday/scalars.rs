//! Keys and values. In each, `parent` is the column that further lines must be indented past.

use std::borrow::Cow;
use std::iter::repeat_n;
use std::ops::Range;

use memchr::memchr3;

use super::{Reader, tabs};
use crate::yaml::{Kind, Node, Style};

/// YAML allows a key 1,024 characters.
const MAX_KEY: usize = 1000;
/// A parent that no further line is indented past.
const ONE_LINE: usize = usize::MAX;

impl<'a> Reader<'a> {
    /// The key at the cursor, which stays where it is. A colon follows the key at once.
    pub(super) fn key(&self) -> Option<Node<'a>> {
        let key = match self.byte(self.at) {
            b'"' | b'\'' => self.quoted(self.at, ONE_LINE)?,
            _ => self.word(self.at..self.plain_line(self.plain_start()?).0),
        };
        let end = key.span.end;
        (self.byte(end) == b':' && self.is_blank(end + 1) && key.span.len() < MAX_KEY)
            .then_some(key)
    }

    /// Reads a value that is no block collection, and moves on to the next line.
    pub(super) fn scalar(&mut self, parent: usize) -> Option<Node<'a>> {
        let span = self.at..self.at + 2;
        let node = match [self.byte(self.at), self.byte(self.at + 1)] {
            [b'[', _] => self.list()?,
            [b'{', b'}'] => Node { span, kind: Kind::Mapping { entries: Vec::new(), flow: true } },
            [b'"' | b'\'', _] => self.quoted(self.at, parent)?,
            [b'|', next] => return self.literal(parent, next == b'-'),
            _ => self.plain(parent)?,
        };
        self.finish_line(node.span.end)?;
        Some(node)
    }

    /// A flow sequence of words and quoted strings, on one line.
    fn list(&self) -> Option<Node<'a>> {
        let in_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_./".contains(byte);
        let (mut at, mut items) = (self.skip_spaces(self.at + 1), Vec::new());
        while self.byte(at) != b']' {
            let item = match self.byte(at) {
                b'"' | b'\'' => self.quoted(at, ONE_LINE)?,
                first if first.is_ascii_alphanumeric() => {
                    self.word(at..at + self.text[at..].bytes().take_while(in_word).count())
                }
                _ => return None,
            };
            at = self.skip_spaces(item.span.end);
            items.push(item);
            match self.byte(at) {
                b',' => at = self.skip_spaces(at + 1),
                b']' => {}
                _ => return None,
            }
        }
        Some(Node { span: self.at..at + 1, kind: Kind::Sequence(items) })
    }

    fn word(&self, span: Range<usize>) -> Node<'a> {
        Node { kind: Kind::Scalar(self.text[span.clone()].into(), Style::Plain), span }
    }

    /// The cursor, if a plain scalar can start there.
    fn plain_start(&self) -> Option<usize> {
        let can_start = match self.byte(self.at) {
            // At the start of a line, these can be a document's markers.
            b'-' | b'.' => self.at > self.line && !self.is_at_dash(),
            byte => {
                byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"/$_(<=~+^\\".contains(&byte)
            }
        };
        can_start.then_some(self.at)
    }

    /// Where one line of a plain scalar ends, and where the colon, comment or break after it is.
    fn plain_line(&self, start: usize) -> (usize, usize) {
        let mut stop = start;
        loop {
            let rest = &self.text.as_bytes()[stop..];
            stop += memchr3(b':', b'#', b'\n', rest).unwrap_or(rest.len());
            let goes_on = match self.byte(stop) {
                b':' => !self.is_blank(stop + 1),
                b'#' => self.byte(stop - 1) != b' ',
                _ => false,
            };
            if !goes_on {
                return (start + self.text[start..stop].trim_end_matches(' ').len(), stop);
            }
            stop += 1;
        }
    }

    fn plain(&self, parent: usize) -> Option<Node<'a>> {
        let (mut end, mut stop) = self.plain_line(self.plain_start()?);
        let mut value = Cow::Borrowed(&self.text[self.at..end]);
        while let Some((start, blanks)) = self.continuation(stop, parent)
            && self.byte(start) != b'#'
        {
            (end, stop) = self.plain_line(start);
            fold(value.to_mut(), blanks);
            *value.to_mut() += &self.text[start..end];
        }
        Some(Node { span: self.at..end, kind: Kind::Scalar(value, Style::Plain) })
    }

    /// Where a scalar goes on after the line break at `at`, and how many blank lines are between.
    fn continuation(&self, mut at: usize, parent: usize) -> Option<(usize, usize)> {
        let mut blanks = 0;
        while self.text.as_bytes().get(at) == Some(&b'\n') {
            let start = self.skip_spaces(at + 1);
            if self.byte(start) != b'\n' {
                return (start - (at + 1) > parent).then_some((start, blanks));
            }
            (at, blanks) = (start, blanks + 1);
        }
        None
    }

    fn quoted(&self, open: usize, parent: usize) -> Option<Node<'a>> {
        let quote = self.byte(open);
        let (style, escape) =
            if quote == b'"' { (Style::DoubleQuoted, b'\\') } else { (Style::SingleQuoted, quote) };
        let (mut value, mut start) = (Cow::Borrowed(""), open + 1);
        loop {
            let stop = start + memchr3(quote, escape, b'\n', &self.text.as_bytes()[start..])?;
            let part = &self.text[start..stop];
            let escaped = match [self.byte(stop), self.byte(stop + 1)] {
                [b'\n', _] => {
                    let (next, blanks) = self.continuation(stop, parent)?;
                    *value.to_mut() += part.trim_end_matches(' ');
                    fold(value.to_mut(), blanks);
                    start = next;
                    continue;
                }
                [b'\'', b'\''] => '\'',
                [b'\\', b'n'] => '\n',
                [b'\\', b't'] => '\t',
                [b'\\', same @ (b'"' | b'\\')] => same.into(),
                [b'\\', _] => return None,
                _ => {
                    return Some(Node {
                        span: open..stop + 1,
                        kind: Kind::Scalar(value + part, style),
                    });
                }
            };
            *value.to_mut() += part;
            value.to_mut().push(escaped);
            start = stop + 2;
        }
    }

    /// A block scalar headed `|`, or `|-` if `strip`.
    fn literal(&mut self, parent: usize, strip: bool) -> Option<Node<'a>> {
        let header_end = self.at + 1 + usize::from(strip);
        let (start, 0) = self.continuation(header_end, parent)? else { return None };
        let (mut line, mut end, mut value) = (header_end + 1, start, String::new());
        let indent = start - line;
        while line < self.text.len() {
            let content = self.skip_spaces(line).min(line + indent);
            if content < line + indent && self.byte(content) != b'\n' {
                break;
            }
            line = self.end_of_line(content) + 1;
            // Parsers differ over a last line with no break.
            value += self.text.get(content..line)?;
            end = line;
        }
        value.truncate(value.trim_end_matches('\n').len() + usize::from(!strip));
        self.tabs -= tabs(&value);
        self.go_to_content(line);
        Some(Node { span: start..end, kind: Kind::Scalar(value.into(), Style::Verbatim) })
    }
}

/// A line break reads as a space, unless blank lines follow it.
fn fold(value: &mut String, blanks: usize) {
    if blanks == 0 { value.push(' ') } else { value.extend(repeat_n('\n', blanks)) }
}
