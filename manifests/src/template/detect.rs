//! Tells a Jinja template from a manifest that holds another tool's `{{ }}` in its strings.

use memchr::memmem;

use crate::yaml::{self, Node};

pub(super) fn is_jinja(text: &str) -> bool {
    markers(text).next().is_some()
        && (reads_salt(text)
            || yaml::pieces(text).into_iter().any(|piece| has_bare_marker(&text[piece])))
}

/// Where each `{{` and `{%` is.
fn markers(text: &str) -> impl Iterator<Item = usize> {
    let bytes = text.as_bytes();
    memchr::memchr_iter(b'{', bytes).filter(|at| matches!(bytes.get(at + 1), Some(b'{' | b'%')))
}

/// Whether an expression reads `pillar` or `grains`.
fn reads_salt(text: &str) -> bool {
    /// Keeps the search linear, whatever the text.
    const LONGEST_EXPRESSION: usize = 500;

    let in_name = |c: char| c.is_alphanumeric() || "_-.$/'\"".contains(c);
    ["pillar", "grains"].into_iter().any(|name| {
        memmem::find_iter(text.as_bytes(), name).any(|at| {
            let before = &text[text.ceil_char_boundary(at.saturating_sub(LONGEST_EXPRESSION))..at];
            let after = &text[at + name.len()..];
            let open =
                markers(before).last().map(|open| before[open + 2..].trim_start_matches('-'));
            open.is_some_and(|expression| {
                // Salt's other spelling is `salt['pillar.get']`.
                let variable = !expression.ends_with(in_name)
                    || expression.ends_with("salt['")
                    || expression.ends_with("salt[\"");
                let whole = !after.starts_with(|c: char| c.is_alphanumeric() || c == '_');
                variable && whole && !expression.contains("}}") && !expression.contains("%}")
            })
        })
    })
}

/// Whether a marker stands outside the strings and comments of one piece.
fn has_bare_marker(text: &str) -> bool {
    if markers(text).next().is_none() {
        return false;
    }
    match yaml::parse(text) {
        // `{{ x }}` is valid YAML too: a mapping whose key is a mapping.
        Ok(roots) => {
            let is_marker = |node: &Node<'_>| {
                node.is_flow_mapping() && text[node.span.start..].starts_with("{{")
            };
            roots.iter().any(|root| root.search(&is_marker).is_some())
        }
        // With no tree to ask, go by the line.
        Err(_) => text.lines().any(|line| {
            markers(line).next().is_some_and(|at| {
                let before = &line[..at];
                let quoted =
                    ['"', '\''].into_iter().any(|quote| before.matches(quote).count() % 2 == 1);
                !quoted && !before.starts_with('#') && !before.contains(" #")
            })
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_markers_that_yaml_cannot_hold_and_salt_lookups_make_a_template() {
        let templates = [
            "port: {{ port }}\n",
            "a: 1\n---\n{% if x %}\nb: 2\n{% endif %}\n",
            "{\"port\": {{port}}}",
            "a: \"{{ pillar['x'] }}\"\n",
            "a: x-{{-grains.cloud }}\n",
            "a: \"{{ salt['pillar.get']('x') }}\"\n",
        ];
        let manifests = [
            "a: \"{{workflow.name}}\"\nb: '{% x %}'\n",
            "summary: Instance {{ $labels.instance }} is down\n",
            "a: |\n  {{ range .Alerts }}\n  {% if %}\n",
            "# {{ x }}\na: 1 # {% y %}\n",
            "a: '{{ .Values.pillar }} pillar {{ inputs.grains }} {{ pillars }}'\n",
            "a: {b: {c: 1}}\n",
            "a: \"{{ x }}\"\n b: [\n",
        ];
        templates.into_iter().for_each(|text| assert!(is_jinja(text), "{text}"));
        manifests.into_iter().for_each(|text| assert!(!is_jinja(text), "{text}"));
    }
}
