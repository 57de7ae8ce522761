//! Finds the containers of pods and pod templates, in any kind of object.

use crate::yaml::Node;

pub(super) struct Container<'n, 'a> {
    /// As the list holds it, so perhaps an alias.
    pub(super) node: &'n Node<'a>,
    /// The nearest object around it that has a `kind`.
    pub(super) workload: &'n Node<'a>,
}

impl Container<'_, '_> {
    pub(super) fn name(&self) -> &str {
        self.node.get_text("name").unwrap_or_default()
    }
}

pub(super) fn containers<'n, 'a>(roots: &'n [Node<'a>]) -> Vec<Container<'n, 'a>> {
    let mut found = Vec::new();
    roots.iter().for_each(|root| collect(root, root, &mut found));
    found
}

fn collect<'n, 'a>(node: &'n Node<'a>, workload: &'n Node<'a>, found: &mut Vec<Container<'n, 'a>>) {
    let is_object = node.get("kind").is_some() && node.get("metadata").is_some();
    let workload = if is_object { node } else { workload };
    if is_object && is_policy(node) {
        return;
    }
    node.items().iter().for_each(|item| collect(item, workload, found));
    for entry in node.merged_entries() {
        match entry.name() {
            // Ephemeral containers may not have resources.
            "containers" | "initContainers" => {
                // A patch that only names its container would override the resources of its base.
                let is_whole = |item: &&Node<'_>| {
                    item.get("image").is_some() || item.get("resources").is_some()
                };
                found.extend(
                    entry
                        .value
                        .items()
                        .iter()
                        .filter(is_whole)
                        .map(|node| Container { node, workload }),
                );
            }
            "openAPIV3Schema" | "status" => {}
            _ => collect(&entry.value, workload, found),
        }
    }
}

/// A policy's containers are patterns that others must match.
fn is_policy(object: &Node<'_>) -> bool {
    let version = object.get_text("apiVersion").unwrap_or_default();
    ["kyverno.io/", "gatekeeper.sh/"].iter().any(|group| version.contains(group))
}
