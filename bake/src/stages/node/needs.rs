//! The units, owners and paths that a `kbake-overlay.toml` names, and that only a package can supply.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use kbake_common::error::nearest;
use kbake_common::progress::Progress;
use kbake_common::reject;

use super::overlay::Overlay;
use super::package_search::Clue;
use crate::sandbox::{Entry, Kind};
use crate::setting_names::PACKAGE;

pub(super) struct Need {
    needed: Needed,
    /// The `kbake-overlay.toml` that names the unit, account or path.
    origin: String,
    /// A similar name that the overlays do supply, to suggest in case of a typo.
    near: Option<String>,
}

enum Needed {
    Unit(String),
    /// A user or a group.
    Account(String),
    Path(PathBuf),
}

/// The units, accounts and paths that the user's `overlays` name but that are not among `entries`,
/// the files that the node stage places.
pub(super) fn unmet(overlays: &[Overlay], entries: &[Entry]) -> Result<Vec<Need>> {
    let placed = entries.iter().filter(|entry| entry.kind != Kind::Existing);
    let placed = BTreeSet::from_iter(placed.flat_map(|entry| entry.path.ancestors()));
    let names = Vec::from_iter(placed.iter().filter_map(|path| path.file_name()?.to_str()));
    let has_own_accounts =
        ["/etc/passwd", "/etc/group"].iter().any(|it| placed.contains(Path::new(it)));

    let mut needs = Vec::new();
    for overlay in overlays.iter().filter(|overlay| !overlay.is_built_in) {
        let mut need =
            |needed, near| needs.push(Need { needed, origin: overlay.settings_file(), near });
        for unit in overlay.units() {
            check_not_masked(unit, entries, overlay)?;
            if !unit_files(unit).iter().any(|file| names.contains(&file.as_str())) {
                need(Needed::Unit(unit.clone()), nearest_unit(unit, &names));
            }
        }
        for name in overlay.owners().flat_map(|owner| owner.split(':')) {
            if name != "root" && name.parse::<u16>().is_err() && !has_own_accounts {
                need(Needed::Account(name.into()), None);
            }
        }
        for path in overlay.changed_paths().filter(|path| !placed.contains(path.as_path())) {
            let near = nearest_sibling(&path, &placed);
            need(Needed::Path(path), near);
        }
    }
    Ok(needs)
}

/// The name in `names` that `unit` may be a typo for. A shared suffix such as `.service` does not
/// count.
fn nearest_unit(unit: &str, names: &[&str]) -> Option<String> {
    let file = unit_files(unit).swap_remove(0);
    let (stem, suffix) = file.split_at(file.rfind('.')?);
    let near = nearest(stem, names.iter().filter_map(|name| name.strip_suffix(suffix)))?;
    Some(format!("{near}{suffix}"))
}

fn nearest_sibling(path: &Path, placed: &BTreeSet<&Path>) -> Option<String> {
    let siblings = placed.iter().filter(|other| other.parent() == path.parent());
    let names = siblings.filter_map(|sibling| sibling.file_name()?.to_str());
    let near = nearest(path.file_name()?.to_str()?, names)?;
    Some(path.with_file_name(near).display().to_string())
}

/// The names of the files that `systemctl enable` would take for `unit`, the plain one first.
fn unit_files(unit: &str) -> Vec<String> {
    const KINDS: [&str; 9] =
        ["service", "socket", "timer", "target", "path", "mount", "automount", "swap", "slice"];
    let name = unit.rsplit('/').next().unwrap_or(unit);
    let split = name.rsplit_once('.').filter(|(_, kind)| KINDS.contains(kind));
    let (stem, kind) = split.unwrap_or((name, "service"));
    let template = stem.split_once('@').map(|(prefix, _)| format!("{prefix}@.{kind}"));
    // A System V script has no suffix.
    let script = (kind == "service").then(|| stem.to_owned());
    [Some(format!("{stem}.{kind}")), template, script].into_iter().flatten().collect()
}

fn check_not_masked(unit: &str, entries: &[Entry], overlay: &Overlay) -> Result<()> {
    let path = Path::new("/etc/systemd/system").join(&unit_files(unit)[0]);
    let last = entries.iter().rfind(|entry| entry.path == path);
    if last.is_some_and(|entry| entry.kind == Kind::Link("/dev/null".into())) {
        reject!(
            "{} enables {unit}, which a link to /dev/null masks", overlay.settings_file();
            "remove it from `enable`, or remove the link {}", path.display()
        );
    }
    Ok(())
}

impl Need {
    /// What to search the packages for, to find one that supplies this need.
    pub(super) fn clues(&self) -> Vec<Clue> {
        match &self.needed {
            Needed::Unit(unit) => unit_files(unit).into_iter().map(unit_clue).collect(),
            Needed::Account(name) => vec![Clue::Name(name.clone())],
            Needed::Path(path) => {
                let both = path.ancestors().take(2).filter_map(Path::file_name);
                both.map(|name| Clue::Name(name.to_string_lossy().into())).collect()
            }
        }
    }

    /// Fails if no package can supply this need. `absent` has the clues that were found in no
    /// package.
    pub(super) fn report(&self, absent: &BTreeSet<Clue>, progress: &dyn Progress) -> Result<()> {
        let (origin, clues) = (&self.origin, self.clues());
        let has_no_clue = clues.iter().all(|clue| absent.contains(clue));
        let remedy = |otherwise: &str| match &self.near {
            Some(near) => format!("did you mean {near}?"),
            None => format!("check its spelling, add its package with {PACKAGE}, or {otherwise}"),
        };
        match &self.needed {
            Needed::Unit(unit) if has_no_clue => reject!(
                "{origin} enables {unit}, which no overlay or package has";
                "{}", remedy("put the unit into an overlay")
            ),
            Needed::Account(name) if has_no_clue => reject!(
                "{origin} has the owner {name}, which no package makes";
                "give a number below 65535, or use chown in a script; the login user is made at boot, so cannot own a file yet"
            ),
            Needed::Path(path) if clues.first().is_some_and(|own| absent.contains(own)) => {
                let problem =
                    format!("{origin} changes {}, which no overlay or package has", path.display());
                let remedy = remedy("add `folder = true` to make a folder");
                if has_no_clue {
                    reject!("{problem}"; "{remedy}");
                }
                // The parent folder exists, so a package's script may yet create the file.
                progress.warn(&format!(
                    "{problem}, so the bake will fail unless the install writes it; {remedy}"
                ));
            }
            _ => {}
        }
        Ok(())
    }
}

/// A name without a suffix, such as `docker`, occurs in many packages, so it counts only as a
/// System V script in `/etc/init.d`.
fn unit_clue(file: String) -> Clue {
    if file.contains('.') { Clue::Name(file) } else { Clue::File(format!("etc/init.d/{file}")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_is_looked_for_as_systemctl_would() {
        assert_eq!(unit_files("a.timer"), ["a.timer"]);
        assert_eq!(unit_files("a.b"), ["a.b.service", "a.b"]);
        assert_eq!(unit_files("/opt/a@b.socket"), ["a@b.socket", "a@.socket"]);
    }
}
