//! Lists the packages in an image, from dpkg's status file.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use deb822_fast::borrowed::iter_paragraphs_borrowed;
use ext4plus::Ext4;
use kbake_common::architecture::Architecture;

const STATUS: &str = "/var/lib/dpkg/status";

/// The version of each package by name. A package of a foreign architecture is named `NAME:ARCHITECTURE`.
pub(super) fn installed(root: &Ext4, native: Architecture) -> Result<BTreeMap<String, String>> {
    // Old packages have descriptions in Latin-1.
    let read = || parse(&String::from_utf8_lossy(&root.read(STATUS)?), native);
    read().with_context(|| format!("cannot read {STATUS}"))
}

fn parse(status: &str, native: Architecture) -> Result<BTreeMap<String, String>> {
    let mut packages = BTreeMap::new();
    for paragraph in iter_paragraphs_borrowed(status) {
        let paragraph = paragraph?;
        let field = |name| {
            let value = paragraph.get_single(name).map(str::trim);
            value.with_context(|| format!("an entry has no {name} field"))
        };
        // dpkg keeps an entry for a package that was removed and not purged.
        if matches!(field("Status")?.rsplit(' ').next(), Some("config-files" | "not-installed")) {
            continue;
        }
        let name = match (field("Package")?, field("Architecture")?) {
            (name, of) if ["all", native.as_str()].contains(&of) => name.to_owned(),
            (name, of) => format!("{name}:{of}"),
        };
        packages.insert(name, field("Version")?.to_owned());
    }
    Ok(packages)
}
