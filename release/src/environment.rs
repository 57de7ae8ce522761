//! The variables through which each cloud's own tools are set up.

/// The first of `names` that is set. An empty one is not, as CI systems leave many so.
pub(crate) fn variable(names: &[&str]) -> Option<String> {
    let values = names.iter().filter_map(|name| std::env::var(name).ok());
    values.map(|value| value.trim().to_owned()).find(|value| !value.is_empty())
}
