//! Builds trees from the parser's events, within limits.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use granit_parser::{Event, Parser, ScalarStyle, ScanError, StructureStyle};

use super::lenient::RepairedCopy;
use super::{Entry, Kind, Node, Style};
use crate::problem::{Problem, TextResult};
use crate::setting_names::TEMPLATE;

/// The schemas of CRDs, the deepest real objects, nest about 40 levels.
pub(crate) const MAX_DEPTH: usize = 200;
/// Aliases may expand a text to this many times its size, plus [`FREE_EXPANSION`] bytes.
const MAX_EXPANSION: usize = 100;
const FREE_EXPANSION: usize = 64 << 10;
/// Each repair of a mistake that kubectl accepts costs another parse of the document.
const MAX_REPAIRS: usize = 256;

/// The root of each document in `text`.
pub(crate) fn parse(text: &str) -> TextResult<Vec<Node<'_>>> {
    let mut tree = Tree { text, ..Tree::default() };
    for event in Parser::new_from_str(text) {
        match event {
            Ok((event, span)) => {
                tree.add(event, span.byte_range().unwrap_or_default(), |it, _| it)?
            }
            Err(error) => return parse_as_kubectl(text, error),
        }
    }
    Ok(tree.nodes)
}

/// Parses a text in which the parser has found `error`, and accepts the mistakes that kubectl does.
fn parse_as_kubectl(text: &str, mut error: ScanError) -> TextResult<Vec<Node<'_>>> {
    let mut copy = RepairedCopy::new(text);
    for _ in 0..MAX_REPAIRS {
        if !copy.repair(&error) {
            return Err(invalid(text, &error));
        }
        if let Some(next) = Parser::new_from_str(&copy.text).find_map(Result::err) {
            error = next;
            continue;
        }
        let mut tree = Tree { text, ..Tree::default() };
        for (event, span) in Parser::new_from_str(&copy.text).flatten() {
            let span = span.byte_range().unwrap_or_default();
            tree.add(event, span, |value, span| copy.restore(&value, span).into())?;
        }
        return Ok(tree.nodes);
    }
    let message =
        format!("the document passes the limit of {MAX_REPAIRS} YAML errors that kubectl accepts");
    Err(Problem { hint: "correct them, starting here".into(), message, ..invalid(text, &error) })
}

fn invalid(text: &str, error: &ScanError) -> Problem {
    let at = error.marker().byte_offset().unwrap_or(text.len());
    let hint = if text.contains("{{") || text.contains("{%") {
        format!("correct the syntax there; if this is a Jinja template, pass {TEMPLATE} jinja")
    } else {
        "correct the syntax there, or on the line before".to_owned()
    };
    Problem::new(at, format!("invalid YAML: {}", error.info()), hint)
}

#[derive(Default)]
struct Tree<'a> {
    text: &'a str,
    /// Finished roots, followed by the children so far of each open collection.
    nodes: Vec<Node<'a>>,
    open: Vec<Open>,
    anchors: HashMap<usize, (Rc<Node<'a>>, Extent)>,
    /// The size of the document so far, as it would be with every alias expanded.
    bytes: usize,
    last_end: usize,
}

/// A collection whose end has not come yet.
struct Open {
    start: usize,
    flow: bool,
    anchor: usize,
    first_child: usize,
    bytes_before: usize,
    child_depth: usize,
}

/// How large a node is once its aliases are expanded.
#[derive(Clone, Copy)]
struct Extent {
    bytes: usize,
    depth: usize,
}

impl<'a> Tree<'a> {
    /// Adds one event. `keep` converts a scalar's value, given its span, into the value for the tree.
    fn add<'e>(
        &mut self,
        event: Event<'e>,
        span: Range<usize>,
        keep: impl Fn(Cow<'e, str>, &Range<usize>) -> Cow<'a, str>,
    ) -> TextResult<()> {
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let value = keep(value, &span);
                // For a missing value, as in `key:`, the parser gives the span of a neighbouring token.
                let absent = matches!(style, ScalarStyle::Plain { .. })
                    && self.text.get(span.clone()) != Some(&value)
                    && matches!(&*value, "" | "~");
                let (value, span) =
                    if absent { ("".into(), self.last_end..self.last_end) } else { (value, span) };
                let style = match style {
                    ScalarStyle::Plain { .. }
                        if tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str")) =>
                    {
                        Style::Verbatim
                    }
                    ScalarStyle::Plain { .. } => Style::Plain,
                    ScalarStyle::SingleQuoted { .. } => Style::SingleQuoted,
                    ScalarStyle::DoubleQuoted { .. } => Style::DoubleQuoted,
                    _ => Style::Verbatim,
                };
                let extent = Extent { bytes: value.len() + 1, depth: 0 };
                self.bytes += extent.bytes;
                self.finish(Node { span, kind: Kind::Scalar(value, style) }, anchor_id, extent);
            }
            Event::Alias { anchor_id, .. } => self.alias(anchor_id, span)?,
            Event::SequenceStart { style, anchor_id, .. }
            | Event::MappingStart { style, anchor_id, .. } => {
                self.check_depth(1, span.start)?;
                self.open.push(Open {
                    start: span.start,
                    flow: style == StructureStyle::Flow,
                    anchor: anchor_id,
                    first_child: self.nodes.len(),
                    bytes_before: self.bytes,
                    child_depth: 0,
                });
                self.bytes += 1;
                self.last_end = span.start;
            }
            Event::SequenceEnd { .. } => {
                self.close(span, |children, _| Kind::Sequence(children.collect()))
            }
            Event::MappingEnd { .. } => self.close(span, |mut children, flow| {
                let mut entries = Vec::with_capacity(children.len() / 2);
                while let (Some(key), Some(value)) = (children.next(), children.next()) {
                    entries.push(Entry { key, value });
                }
                Kind::Mapping { entries, flow }
            }),
            _ => {}
        }
        Ok(())
    }

    fn alias(&mut self, anchor: usize, span: Range<usize>) -> TextResult<()> {
        let Some((node, extent)) = self.anchors.get(&anchor).cloned() else {
            return Err(Problem::new(
                span.start,
                "this alias is inside its own anchor",
                "remove the cycle",
            ));
        };
        self.check_depth(extent.depth, span.start)?;
        self.bytes += extent.bytes;
        if self.bytes > FREE_EXPANSION + MAX_EXPANSION * self.text.len() {
            let message = format!(
                "aliases expand this document past the limit of {MAX_EXPANSION} times its size"
            );
            return Err(Problem::new(span.start, message, "use fewer aliases within aliases"));
        }
        self.finish(Node { span, kind: Kind::Alias(node) }, 0, extent);
        Ok(())
    }

    fn close(
        &mut self,
        end: Range<usize>,
        kind: impl Fn(std::vec::Drain<'_, Node<'a>>, bool) -> Kind<'a>,
    ) {
        let Some(open) = self.open.pop() else { return };
        // The parser ends a block where the next token starts, past any comments between.
        let bracket = open.flow && self.text[end.start..].starts_with([']', '}']);
        let span = open.start..if bracket { end.start + 1 } else { self.last_end };
        let kind = kind(self.nodes.drain(open.first_child..), open.flow);
        let extent = Extent { bytes: self.bytes - open.bytes_before, depth: open.child_depth + 1 };
        self.finish(Node { span, kind }, open.anchor, extent);
    }

    fn finish(&mut self, mut node: Node<'a>, anchor: usize, extent: Extent) {
        self.last_end = node.span.end;
        if anchor != 0 {
            let shared = Rc::new(node);
            self.anchors.insert(anchor, (shared.clone(), extent));
            node = Node { span: shared.span.clone(), kind: Kind::Anchor(shared) };
        }
        if let Some(parent) = self.open.last_mut() {
            parent.child_depth = parent.child_depth.max(extent.depth);
        }
        self.nodes.push(node);
    }

    fn check_depth(&self, more: usize, at: usize) -> TextResult<()> {
        if self.open.len() + more > MAX_DEPTH {
            let message = format!("the nesting passes the limit of {MAX_DEPTH} levels");
            return Err(Problem::new(at, message, "look for a bracket that is never closed"));
        }
        Ok(())
    }
}
