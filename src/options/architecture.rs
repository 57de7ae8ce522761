//! The architectures that users name, and the blank that stands for one.

use kbake_common::architecture::Architecture;

use super::values::Parsed;

/// In a release's path or URL.
pub(crate) const BLANK: &str = "{arch}";

pub(crate) fn fill(release: &str, architecture: Architecture) -> String {
    release.replace(BLANK, architecture.as_str())
}

/// Each once and in one order. With none, amd64.
pub(crate) fn distinct(named: &[Parsed<Architecture>]) -> Vec<Architecture> {
    let mut all = Vec::from_iter(named.iter().map(Parsed::get));
    all.sort_by_key(|it| it.as_str());
    all.dedup();
    if all.is_empty() { vec![Architecture::Amd64] } else { all }
}
