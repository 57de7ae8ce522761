//! Decides what a container's limits and requests should be.

use indexmap::IndexMap;

use super::{Overrides, Quantity};
use crate::problem::{Found, Problem};
use crate::yaml::{Node, Style};

/// Changes to every container's resources, made in the order of the fields.
#[derive(Debug, Clone, Default)]
pub struct ResourcePolicy {
    /// Removes CPU limits. The limit becomes the request where there is none.
    pub drop_cpu_limits: bool,
    /// For containers with no memory limit, unless their request is larger.
    pub memory_limit: Option<Quantity>,
    /// Sets the request of each resource that has a limit to that limit.
    pub requests_match_limits: bool,
    pub overrides: Option<Overrides>,
}

/// A container's `resources`.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Resources {
    pub(super) limits: Amounts,
    pub(super) requests: Amounts,
}

pub(super) type Amounts = IndexMap<String, Amount>;

#[derive(Debug, Clone)]
pub(super) struct Amount {
    pub(super) quantity: Quantity,
    /// How the manifest quotes it, if that is where it is from.
    pub(super) style: Option<Style>,
}

impl PartialEq for Amount {
    fn eq(&self, other: &Self) -> bool {
        self.quantity.value() == other.quantity.value()
    }
}

impl ResourcePolicy {
    /// Whether it changes nothing.
    pub fn is_empty(&self) -> bool {
        !self.drop_cpu_limits
            && !self.requests_match_limits
            && self.memory_limit.is_none()
            && self.overrides.is_none()
    }

    pub(super) fn apply<'o>(
        &self,
        current: &Resources,
        overrides: impl Iterator<Item = &'o Resources>,
    ) -> Resources {
        let mut given = Resources::default();
        for rule in overrides {
            given.limits.extend(rule.limits.clone());
            given.requests.extend(rule.requests.clone());
        }
        // A limit that is the file's comes after these steps, so a second run must not feed it to them.
        let is_settled = |name: &str| {
            given.limits.get(name).is_some_and(|limit| current.limits.get(name) == Some(limit))
        };
        let Resources { mut limits, mut requests } = current.clone();
        if self.drop_cpu_limits
            && !is_settled("cpu")
            && let Some(limit) = limits.shift_remove("cpu")
        {
            requests.entry("cpu".into()).or_insert(limit);
        }
        if let Some(default) = &self.memory_limit {
            // The API server refuses a limit below the request.
            let larger =
                requests.get("memory").filter(|request| request.quantity.value() > default.value());
            let limit =
                larger.cloned().unwrap_or(Amount { quantity: default.clone(), style: None });
            limits.entry("memory".into()).or_insert(limit);
        }
        if self.requests_match_limits {
            requests.extend(limits.clone().into_iter().filter(|(name, _)| !is_settled(name)));
        }
        limits.extend(given.limits);
        requests.extend(given.requests);
        Resources { limits, requests }
    }
}

impl Resources {
    /// Reads the value of a `resources` key.
    pub(super) fn read(node: Option<&Node<'_>>) -> Found<Self> {
        let Some(node) = node else { return Ok(Self::default()) };
        require_mapping(node, "resources")?;
        Ok(Self { limits: amounts(node, "limits")?, requests: amounts(node, "requests")? })
    }

    pub(super) fn sections(&self) -> [(&'static str, &Amounts); 2] {
        [("limits", &self.limits), ("requests", &self.requests)]
    }

    /// A resource whose request is above its limit, with that request and that limit.
    pub(super) fn excess(&self) -> Option<(&str, &Quantity, &Quantity)> {
        self.requests.iter().find_map(|(name, request)| {
            let (request, limit) = (&request.quantity, &self.limits.get(name)?.quantity);
            (request.value() > limit.value()).then_some((name.as_str(), request, limit))
        })
    }
}

fn amounts(resources: &Node<'_>, section: &str) -> Found<Amounts> {
    let Some(node) = resources.get(section) else { return Ok(Amounts::new()) };
    require_mapping(node, section)?;
    let given = node.merged_entries().into_iter().filter(|entry| !entry.value.is_null());
    given
        .map(|entry| {
            let (text, style) = entry.value.scalar().unwrap_or(("", Style::Plain));
            let quantity = text.parse().map_err(|error| {
                let hint = "units are m for CPU, and k, M, G or Ki, Mi, Gi for memory";
                Problem::new(
                    entry.value.span.start,
                    format!("{section}.{}: {error}", entry.name()),
                    hint,
                )
            })?;
            Ok((entry.name().to_owned(), Amount { quantity, style: Some(style) }))
        })
        .collect()
}

pub(super) fn require_mapping(node: &Node<'_>, name: &str) -> Found<()> {
    if node.is_mapping() || node.is_null() {
        return Ok(());
    }
    Err(Problem::new(
        node.span.start,
        format!("{name} is not a mapping"),
        "write it as lines of `key: value`",
    ))
}
