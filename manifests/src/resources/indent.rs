//! Reads how a text indents.

use crate::yaml::{Node, line_start};

/// The indentation of a mapping's keys, if they stand on lines of their own.
pub(super) fn indent(text: &str, mapping: &Node<'_>) -> Option<String> {
    let key = mapping.entries().last()?.key.span.start;
    if mapping.is_flow_mapping() {
        let before = text[..key].trim_end_matches([' ', '\t']);
        return before.ends_with(['\n', '\r']).then(|| text[before.len()..key].to_owned());
    }
    // Count columns and do not copy the line's start, since a key can follow a list's dash.
    Some(" ".repeat(key - line_start(text, key)))
}

/// The white space of one level of indentation in `node`, taken from its first nested mapping.
pub(super) fn step_in(text: &str, node: &Node<'_>) -> Option<String> {
    step(text, node.search(&|node| step(text, node).is_some())?)
}

/// The white space of one level of indentation, taken from the innermost mapping around `at` that
/// has a nested one.
pub(super) fn step_around(text: &str, node: &Node<'_>, at: usize) -> Option<String> {
    if node.is_alias() {
        return None;
    }
    let (items, entries) = (node.items(), node.entries());
    let items = &items[..items.partition_point(|item| item.span.start <= at)];
    let entries = &entries[..entries.partition_point(|entry| entry.value.span.start <= at)];
    let child = items.last().or(entries.last().map(|entry| &entry.value))?;
    step_around(text, child, at)
        .or_else(|| beyond(&indent(text, child)?, &indent(text, node)?))
        .or_else(|| step(text, node))
}

fn step(text: &str, mapping: &Node<'_>) -> Option<String> {
    let own = indent(text, mapping)?;
    if mapping.is_flow_mapping() {
        let opening = &text[line_start(text, mapping.resolved().span.start)..];
        return beyond(&own, &opening[..opening.len() - opening.trim_start().len()]);
    }
    let values = mapping.entries().iter().map(|entry| &entry.value);
    values.filter(|value| !value.is_alias()).find_map(|value| beyond(&indent(text, value)?, &own))
}

/// The white space that the `inner` indentation adds to the `outer`, if it adds any.
fn beyond(inner: &str, outer: &str) -> Option<String> {
    inner.strip_prefix(outer).filter(|step| !step.is_empty()).map(str::to_owned)
}
