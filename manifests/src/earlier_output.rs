//! Tells an earlier output of a manifest from a copy that someone has edited by hand.

use std::collections::HashSet;
use std::ops::Range;

use crate::images;
use crate::yaml::{self, Node};

/// How a value's place starts, in the three kinds of template.
const PLACEHOLDER_STARTS: [&str; 3] = ["{{", "__", "$"];

/// Whether two texts differ only in what kbake's options change: the names of images, the resources
/// of containers, and the values in `template`. A plain manifest has an empty `template`.
pub fn differs_only_in_edits(earlier: &str, new: &str, template: &str) -> bool {
    let literal_lines: HashSet<_> = template.lines().map(str::trim).collect();
    let value_labels: HashSet<_> = template.lines().filter_map(text_before_placeholder).collect();
    let differs_in_value = |earlier: &str, new: &str| {
        let has_label = |label: &&str| earlier.starts_with(label) && new.starts_with(label);
        let has_same_comment = earlier.split(" #").skip(1).eq(new.split(" #").skip(1));
        !literal_lines.contains(new) && has_same_comment && value_labels.iter().any(has_label)
    };

    let (earlier, new) = (lines_without_edits(earlier), lines_without_edits(new));
    let matches = |(earlier, new): (&String, &String)| {
        earlier == new || differs_in_value(earlier.trim(), new.trim())
    };
    earlier.len() == new.len() && earlier.iter().zip(&new).all(matches)
}

/// The text with which a template's line starts, if a placeholder follows it.
fn text_before_placeholder(line: &str) -> Option<&str> {
    let start = PLACEHOLDER_STARTS.iter().filter_map(|start| line.find(start)).min()?;
    Some(line[..start].trim()).filter(|label| !label.is_empty())
}

/// The lines of `text` that are not empty once image names and containers' resources are cut out.
fn lines_without_edits(text: &str) -> Vec<String> {
    let mut cuts = images::name_spans(text);
    for root in &yaml::parse(text).unwrap_or_default() {
        collect_resources(root, &mut cuts);
    }
    cuts.sort_by_key(|cut| cut.start);
    let mut kept = String::new();
    let mut position = 0;
    for cut in cuts {
        kept += &text[position..cut.start.max(position)];
        position = position.max(cut.end);
    }
    kept += &text[position..];
    // In JSON, a new entry also adds a comma.
    let lines = kept.lines().map(|line| line.trim_end_matches([' ', ',']));
    lines.filter(|line| !line.is_empty()).map(str::to_owned).collect()
}

/// Adds the span of the `resources` entry of each container in `node`.
fn collect_resources(node: &Node<'_>, spans: &mut Vec<Range<usize>>) {
    if node.is_alias() {
        return;
    }
    for item in node.items() {
        collect_resources(item, spans);
    }
    for entry in node.entries() {
        if entry.name() == "resources" && node.get("image").is_some() {
            spans.push(entry.key.span.start..entry.value.span.end);
        } else {
            collect_resources(&entry.value, spans);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_images_resources_and_values_may_differ() {
        let template = "zone: {{ zone }}\ncontainers:\n- image: quay.io/a/b:1\n  name: app\n";
        let new = template.replace("{{ zone }}", "east");
        let resources = "  resources:\n    limits:\n      memory: 1Gi\n  name: app";
        for (from, to, expected) in [
            ("quay.io/a", "old.example", true),
            ("east", "west", true),
            ("  name: app", resources, true),
            ("b:1", "b:2", false),
            ("east", "east # Keep this.", false),
            ("name: app", "name: mine", false),
            ("name: app", "name: app\n  tty: true", false),
            ("containers:", "# Mine.\ncontainers:", false),
        ] {
            assert_eq!(
                differs_only_in_edits(&new.replace(from, to), &new, template),
                expected,
                "{to}"
            );
        }
        assert!(!differs_only_in_edits(&new.replace("east", "west"), &new, ""));
    }
}
