//! Decides what a container's limits and requests should be.

use super::amounts::{Amount, Resources};
use super::{Overrides, Quantity};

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
        // A limit that equals the override's may come from an earlier run. The steps below skip it, or
        // a second run would give another result.
        let is_from_override = |name: &str| {
            given.limits.get(name).is_some_and(|limit| current.limits.get(name) == Some(limit))
        };
        let Resources { mut limits, mut requests } = current.clone();
        if self.drop_cpu_limits
            && !is_from_override("cpu")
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
            requests.extend(limits.clone().into_iter().filter(|(name, _)| !is_from_override(name)));
        }
        limits.extend(given.limits);
        requests.extend(given.requests);
        Resources { limits, requests }
    }
}
