//! What kbake ships: the distros, and the package lists of its own helpers.

use anyhow::Result;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use super::file::RecipeFile;
use super::{Origin, Recipe};
use crate::debian::Wanted;

/// A built-in list of packages that is no node, and the distro that they come from.
pub(crate) struct PackageSet {
    pub(crate) recipe: Recipe,
    pub(crate) packages: Vec<Wanted>,
}

impl PackageSet {
    pub(crate) fn load(file: &str) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct File {
            distro: String,
            packages: Vec<Wanted>,
        }

        let File { distro, packages } = crate::data::table(file);
        Ok(Self { recipe: Recipe::load(&distro)?, packages })
    }
}

/// A built-in distro, as `kbake distros` shows it.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Distro {
    /// What `--distro` takes.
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
        let file = RecipeFile::load(&origin).ok()?;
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
    let mut distros: Vec<_> = Origin::built_in_recipes().filter_map(describe).collect();
    distros.sort_by_key(|distro| std::cmp::Reverse(distro.security_fixes_until));
    distros
}

pub(crate) fn has_passed(day: Date) -> bool {
    day < jiff::tz::TimeZone::UTC.to_datetime(jiff::Timestamp::now()).date()
}
