//! A container's limits and requests, as a manifest has them.

use indexmap::IndexMap;

use super::Quantity;
use crate::problem::{Problem, TextResult};
use crate::yaml::{Node, Style};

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
    /// How the manifest quotes it. `None` for an amount that comes from an option.
    pub(super) style: Option<Style>,
}

impl PartialEq for Amount {
    fn eq(&self, other: &Self) -> bool {
        self.quantity.value() == other.quantity.value()
    }
}

impl Resources {
    /// Reads the value of a `resources` key.
    pub(super) fn read(node: Option<&Node<'_>>) -> TextResult<Self> {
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

fn amounts(resources: &Node<'_>, section: &str) -> TextResult<Amounts> {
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

pub(super) fn require_mapping(node: &Node<'_>, name: &str) -> TextResult<()> {
    if node.is_mapping() || node.is_null() {
        return Ok(());
    }
    Err(Problem::new(
        node.span.start,
        format!("{name} is not a mapping"),
        "write it as lines of `key: value`",
    ))
}
