//! Looks up a container runtime's end of life in overlays/data/runtimes.toml.

use std::collections::BTreeMap;

use jiff::civil::Date;
use semver::{Version, VersionReq};
use serde::Deserialize;

use super::runtime::Runtime;
use crate::recipe::{Engine, has_passed};
use crate::setting_names::CONTAINERD;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    versions: VersionReq,
    end_of_life: Date,
}

fn of(engine: Engine, version: &Version) -> Option<Date> {
    let mut engines: BTreeMap<String, Vec<Line>> = crate::data::table("runtimes.toml");
    // Drop any suffix, such as `-rc.1` or Docker's `-ce`, because no version range would match it.
    let release = Version::new(version.major, version.minor, version.patch);
    let lines = engines.remove(&engine.to_string())?;
    lines.iter().find(|line| line.versions.matches(&release)).map(|line| line.end_of_life)
}

/// What to tell the user if `runtime` is past its end of life.
pub(crate) fn warning(runtime: &Runtime) -> Option<String> {
    let Runtime { engine, version, packaged, .. } = runtime;
    let end = of(*engine, version).filter(|&day| has_passed(day))?;
    let version = runtime.version_text();
    let mut text = format!("{engine} {version} has had no upstream fixes since {end}");
    if *engine == Engine::Containerd {
        let distro = if *packaged { "the distro may still fix its package, and " } else { "" };
        text += &format!("; {distro}{CONTAINERD} takes a newer version");
    }
    Some(text)
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;
    use crate::kubernetes::{self, version_rules};

    #[test]
    fn each_line_has_its_date_and_an_unknown_one_has_none() {
        let end = |version: &str| of(Engine::Containerd, &version.parse().unwrap());
        assert_eq!(end("2.2.2"), Some(date(2026, 11, 6)));
        assert_eq!(end("2.2.0-rc.1"), end("2.2.2"));
        assert_eq!(end("9.0.0"), None);
    }

    #[test]
    fn the_newest_kubernetes_gets_a_containerd_that_was_alive_when_the_rules_were_written() {
        let rules = version_rules::of(&kubernetes::Version::new(1, 99, 0));
        assert!(of(Engine::Containerd, &rules.upstream_containerd) > Some(date(2027, 12, 31)));
    }
}
