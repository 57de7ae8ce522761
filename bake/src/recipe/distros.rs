//! The built-in distros.

use jiff::civil::Date;
use serde::Serialize;

use super::file::RecipeFile;
use super::{Origin, Variant};

/// A built-in distro, as `kbake distros` shows it.
#[derive(Debug, Clone, Serialize)]
pub struct Distro {
    /// What a request calls it.
    pub name: String,
    /// The release's usual name.
    pub description: String,
    /// The last day on which its makers fix security faults.
    pub security_fixes_until: Date,
    /// Whether that day is still to come.
    pub supported: bool,
    /// The Kubernetes versions that it can run.
    pub kubernetes: String,
    /// How far kbake's tests have taken it.
    pub tested: String,
}

/// The built-in distros, the longest supported first.
pub fn distros() -> Vec<Distro> {
    let describe = |origin: Origin| {
        let file = RecipeFile::load(&origin, Variant::default()).ok()?;
        let until = file.security_fixes_until?;
        Some(Distro {
            name: origin.stem(),
            description: file.description?,
            security_fixes_until: until,
            supported: !has_passed(until),
            kubernetes: file.kubernetes.versions?.to_string(),
            tested: file.tested?,
        })
    };
    Origin::built_in_recipes().filter_map(describe).collect()
}

pub(crate) fn has_passed(day: Date) -> bool {
    day < jiff::tz::TimeZone::UTC.to_datetime(jiff::Timestamp::now()).date()
}
