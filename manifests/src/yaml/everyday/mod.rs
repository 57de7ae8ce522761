//! A fast reader for the block YAML that tools generate, which is most of any large manifest.
//!
//! It never reports a fault. At the first thing that it is unsure of (an anchor, a tag, a
//! flow mapping with content, any mistake) it gives up, and the full parser starts over. Where
//! it answers, its tree is the full parser's; the tests compare the two.

mod scalars;
#[cfg(test)]
mod tests;

use memchr::{memchr, memchr_iter, memchr2_iter};

use super::{Entry, Kind, MAX_DEPTH, Node, Style};

/// The root of a text that is one document of everyday YAML.
pub(super) fn read(text: &str) -> Option<Node<'_>> {
    if has_unprintable(text) {
        return None;
    }
    let mut reader =
        Reader { text, at: 0, line: 0, depth: 0, tabs: tabs(text), entries: Vec::new() };
    reader.go_to_content(0);
    if reader.column() == Some(0) && text[reader.at..].starts_with("---") {
        reader.finish_line(reader.at + "---".len())?;
    }
    let root = reader.collection()?;
    (reader.column().is_none() && reader.tabs == 0).then_some(root)
}

/// Whether there is a character that YAML forbids or treats specially, the tab aside.
fn has_unprintable(text: &str) -> bool {
    let is_control = |byte: u8| (byte < b' ') & (byte != b'\n') & (byte != b'\t') | (byte == 0x7f);
    let is_special = |c: char| c.is_control() || matches!(c, '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    // With no early exit, the first loop compiles to vector instructions.
    text.bytes().fold(false, |found, byte| found | is_control(byte))
        || memchr2_iter(0xc2, 0xef, text.as_bytes()).any(|at| text[at..].starts_with(is_special))
}

fn tabs(text: &str) -> usize {
    memchr_iter(b'\t', text.as_bytes()).count()
}

struct Reader<'a> {
    text: &'a str,
    /// The start of the next token.
    at: usize,
    /// The start of that token's line.
    line: usize,
    depth: usize,
    /// The tabs not yet seen in a block scalar, the one place where they are plainly text.
    tabs: usize,
    /// The entries so far of every open mapping.
    entries: Vec<Entry<'a>>,
}

impl<'a> Reader<'a> {
    /// What follows a key or a dash in the column `parent`, and is not on the key's line.
    fn node(&mut self, parent: usize) -> Option<Node<'a>> {
        if self.is_at_dash() || self.key().is_some() {
            self.collection()
        } else {
            self.scalar(parent)
        }
    }

    fn collection(&mut self) -> Option<Node<'a>> {
        let column = self.column().filter(|_| self.depth < MAX_DEPTH / 2)?;
        self.depth += 1;
        let node = if self.is_at_dash() { self.sequence(column) } else { self.mapping(column) };
        self.depth -= 1;
        node.filter(|_| self.column() <= Some(column))
    }

    fn sequence(&mut self, column: usize) -> Option<Node<'a>> {
        let (start, mut items) = (self.at, Vec::new());
        while self.column() == Some(column) && self.is_at_dash() {
            self.go_past(self.at + 1);
            if self.column() <= Some(column) {
                return None;
            }
            items.push(self.node(column)?);
        }
        Some(Node { span: start..items.last()?.span.end, kind: Kind::Sequence(items) })
    }

    fn mapping(&mut self, column: usize) -> Option<Node<'a>> {
        let (start, first) = (self.at, self.entries.len());
        while self.column() == Some(column) {
            let (key, line) = (self.key()?, self.line);
            self.go_past(key.span.end + 1);
            let value = match self.column() {
                Some(_) if self.line == line => self.scalar(column)?,
                Some(next) if next > column => self.node(column)?,
                Some(next) if next == column && self.is_at_dash() => self.collection()?,
                _ => Node {
                    span: key.span.end..key.span.end,
                    kind: Kind::Scalar("".into(), Style::Plain),
                },
            };
            self.entries.push(Entry { key, value });
        }
        let entries: Vec<_> = self.entries.drain(first..).collect();
        Some(Node {
            span: start..entries.last()?.value.span.end,
            kind: Kind::Mapping { entries, flow: false },
        })
    }

    /// The column of the next token, or `None` at the end of the text.
    fn column(&self) -> Option<usize> {
        (self.at < self.text.len()).then(|| self.at - self.line)
    }

    /// The byte at `at`. The end of the text reads as the end of a line.
    fn byte(&self, at: usize) -> u8 {
        self.text.as_bytes().get(at).copied().unwrap_or(b'\n')
    }

    fn is_blank(&self, at: usize) -> bool {
        matches!(self.byte(at), b' ' | b'\n')
    }

    fn is_at_dash(&self) -> bool {
        self.byte(self.at) == b'-' && self.is_blank(self.at + 1)
    }

    fn skip_spaces(&self, mut at: usize) -> usize {
        // Half of a schema's bytes are indentation.
        while self.text.as_bytes().get(at..at + 8) == Some(b"        ") {
            at += 8;
        }
        while self.byte(at) == b' ' {
            at += 1;
        }
        at
    }

    fn end_of_line(&self, at: usize) -> usize {
        let rest = self.text.as_bytes().get(at..).unwrap_or_default();
        at + memchr(b'\n', rest).unwrap_or(rest.len())
    }

    /// Moves to the next token after an indicator that ends at `end`.
    fn go_past(&mut self, end: usize) {
        if self.finish_line(end).is_none() {
            self.at = self.skip_spaces(end);
        }
    }

    /// Moves to the next line with a token, if at most a comment follows `end` on this one.
    fn finish_line(&mut self, end: usize) -> Option<()> {
        let at = self.skip_spaces(end);
        match self.byte(at) {
            b'\n' => self.go_to_content(at + 1),
            b'#' if at > end => self.go_to_content(self.end_of_line(at) + 1),
            _ => return None,
        }
        Some(())
    }

    /// Moves to the first token in or after the line that starts at `line`.
    fn go_to_content(&mut self, line: usize) {
        (self.line, self.at) = (line, self.skip_spaces(line));
        while self.at < self.text.len() && matches!(self.byte(self.at), b'\n' | b'#') {
            self.line = self.end_of_line(self.at) + 1;
            self.at = self.skip_spaces(self.line);
        }
    }
}
