//! Finds the containers of pods and pod templates, in any kind of object.

use crate::yaml::Node;

pub(super) struct Container<'n, 'a> {
    /// The item of the `containers` list, which can be an alias.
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
            // Not `ephemeralContainers`, for which Kubernetes forbids resources.
            "containers" | "initContainers" => {
                // Skip a kustomize patch that only names its container: resources added to it
                // would override those of its base.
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

/// Whether `object` is an admission policy, whose containers are only patterns for others to match.
fn is_policy(object: &Node<'_>) -> bool {
    let version = object.get_text("apiVersion").unwrap_or_default();
    ["kyverno.io/", "gatekeeper.sh/"].iter().any(|group| version.contains(group))
}
