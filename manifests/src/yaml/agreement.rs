//! Compares the fast reader with the full parser, for the tests and the fuzzer.

use super::everyday::read;
use super::parse::parse_in_full;
use super::{Kind, Node};

/// All that kbake reads from a tree. Neither a list's start nor the blanks after a node matter.
fn describe(text: &str, node: &Node<'_>) -> String {
    let (start, end) = (node.span.start, text[..node.span.end].trim_end_matches([' ', '\n']).len());
    let children: Vec<_> = node
        .entries()
        .iter()
        .flat_map(|entry| [&entry.key, &entry.value])
        .chain(node.items())
        .map(|child| describe(text, child))
        .collect();
    match &node.kind {
        Kind::Scalar(value, style) => format!("{start}..{end} {style:?} {value:?}"),
        Kind::Mapping { flow, .. } => format!("{start}..{end} {flow} {{{}}}", children.join(", ")),
        _ => format!("..{end} [{}]", children.join(", ")),
    }
}

/// Asserts that the two agree, and says whether the fast reader answered.
pub(super) fn agrees(text: &str) -> bool {
    let Some(fast) = read(text) else { return false };
    let full: Vec<_> =
        parse_in_full(text).expect(text).iter().map(|root| describe(text, root)).collect();
    assert_eq!(full, [describe(text, &fast)], "{text:?}");
    true
}
