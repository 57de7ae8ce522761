//! The architectures that users name, and the `{arch}` placeholder.

use kbake_common::architecture::Architecture;

/// The placeholder for the architecture in the path or URL of a Kubernetes release.
pub(crate) const PLACEHOLDER: &str = "{arch}";

pub(crate) fn fill(release: &str, architecture: Architecture) -> String {
    release.replace(PLACEHOLDER, architecture.as_str())
}

/// The named architectures, sorted and without repeats. It is amd64 alone if none is named.
pub(crate) fn distinct(named: &[Architecture]) -> Vec<Architecture> {
    let mut all = named.to_vec();
    all.sort_by_key(|it| it.as_str());
    all.dedup();
    if all.is_empty() { vec![Architecture::Amd64] } else { all }
}
