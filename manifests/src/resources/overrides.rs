//! The file that gives resources by workload and container.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use kbake_common::error::nearest;

use super::Quantity;
use super::amounts::{Resources, require_mapping};
use super::containers::Container;
use crate::problem::{Problem, TextResult};
use crate::text_file::TextFile;
use crate::yaml::{self, Entry, Node};

/// Limits and requests for named containers.
#[derive(Debug, Clone)]
pub struct Overrides {
    source: TextFile,
    rules: Vec<Rule>,
    /// The indices into `rules`, by each rule's [`Rule::name`].
    by_name: HashMap<String, Vec<usize>>,
}

#[derive(Debug, Clone)]
struct Rule {
    /// `NAME`, `KIND/NAME` or `NAMESPACE/KIND/NAME`, in lower case.
    workload: String,
    container: String,
    resources: Resources,
    at: usize,
}

impl Overrides {
    /// Reads `WORKLOAD: {CONTAINER: {limits: {..}, requests: {..}}}`.
    pub fn new(source: TextFile) -> Result<Self> {
        let rules = rules(source.text()).map_err(|problem| source.error_for(problem))?;
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for (index, rule) in rules.iter().enumerate() {
            by_name.entry(rule.name()).or_default().push(index);
        }
        Ok(Self { source, rules, by_name })
    }

    /// The resources that the file gives `container`, from the least specific rule to the most specific.
    pub(super) fn of<'o>(
        &'o self,
        container: &Container<'_, '_>,
    ) -> impl Iterator<Item = &'o Resources> + use<'o> {
        let indices = names(container).into_iter().rev().filter_map(|name| self.by_name.get(&name));
        indices.flatten().map(|&index| &self.rules[index].resources)
    }

    /// Refuses a rule that matched none of `seen`, the [`names`] of the run's containers.
    pub(super) fn check_used(&self, seen: &BTreeSet<String>) -> Result<()> {
        let Some(rule) = self.rules.iter().find(|rule| !seen.contains(&rule.name())) else {
            return Ok(());
        };
        let hint = match nearest(&rule.name(), seen.iter().map(String::as_str)) {
            Some(near) => format!("did you mean {near}?"),
            None => "name a workload as NAME, KIND/NAME or NAMESPACE/KIND/NAME, with its containers below it".into(),
        };
        let message = format!(
            "the manifests have no workload {} with a container {}",
            rule.workload, rule.container
        );
        Err(self.source.error_for(Problem::new(rule.at, message, hint)))
    }
}

impl Rule {
    fn name(&self) -> String {
        format!("{}: {}", self.workload, self.container)
    }
}

/// Each way in which a rule can name a container, the most specific first.
pub(super) fn names(container: &Container<'_, '_>) -> [String; 3] {
    let metadata =
        |key| container.workload.get("metadata").and_then(|metadata| metadata.get_text(key));
    let kind = container.workload.get_text("kind").unwrap_or_default().to_lowercase();
    let name = format!(
        "{}: {}",
        metadata("name").or(metadata("generateName")).unwrap_or_default().to_lowercase(),
        container.name()
    );
    [
        format!("{}/{kind}/{name}", metadata("namespace").unwrap_or("default").to_lowercase()),
        format!("{kind}/{name}"),
        name,
    ]
}

fn rules(text: &str) -> TextResult<Vec<Rule>> {
    let mut rules = Vec::new();
    for root in &yaml::parse(text)? {
        require_mapping(root, "the file")?;
        for workload in root.merged_entries() {
            require_mapping(&workload.value, workload.name())?;
            for container in workload.value.merged_entries() {
                rules.push(Rule {
                    workload: workload.name().to_lowercase(),
                    container: container.name().to_owned(),
                    resources: resources(container)?,
                    at: container.key.span.start,
                });
            }
        }
    }
    Ok(rules)
}

fn resources(container: &Entry<'_>) -> TextResult<Resources> {
    require_mapping(&container.value, container.name())?;
    for section in container.value.merged_entries() {
        if !matches!(section.name(), "limits" | "requests") {
            let hint = "the file reads WORKLOAD: {CONTAINER: {limits: {memory: 1Gi}, requests: {cpu: 100m}}}";
            let message = format!("expected limits or requests, and found {:?}", section.name());
            return Err(Problem::new(section.key.span.start, message, hint));
        }
        for amount in section.value.merged_entries() {
            let message = match amount.name() {
                name if !is_resource(name) => format!("{name:?} is not a resource"),
                name if amount.value.is_null() => format!("{name} has no value"),
                _ => continue,
            };
            let hint =
                "give a quantity for cpu, memory, ephemeral-storage, hugepages-SIZE or DOMAIN/NAME";
            return Err(Problem::new(amount.key.span.start, message, hint));
        }
    }
    let mut resources = Resources::read(Some(&container.value))?;
    for section in container.value.merged_entries() {
        check_memory(&section.value)?;
    }
    // An amount is written with the manifest's quoting, so forget this file's.
    resources
        .limits
        .values_mut()
        .chain(resources.requests.values_mut())
        .for_each(|amount| amount.style = None);
    Ok(resources)
}

/// Refuses an amount of memory so small that its unit must be wrong. Zero is allowed.
fn check_memory(amounts: &Node<'_>) -> TextResult<()> {
    let Some(amount) = amounts.get("memory") else { return Ok(()) };
    let text = amount.text().unwrap_or_default();
    match Quantity::memory(text) {
        Err(error) if text.parse().is_ok_and(|it: Quantity| it.value() > 0) => {
            Err(Problem::new(amount.span.start, error.to_string(), "write it as in 300Mi"))
        }
        _ => Ok(()),
    }
}

fn is_resource(name: &str) -> bool {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte));
    matches!(name, "cpu" | "memory" | "ephemeral-storage")
        || plain && (name.starts_with("hugepages-") || name.contains('/'))
}
