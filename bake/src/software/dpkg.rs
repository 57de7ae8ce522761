//! Reads dpkg's status file, or the control file of one package.

use anyhow::{Context, Result};
use deb822_fast::borrowed::iter_paragraphs_borrowed;
use serde::{Deserialize, Serialize};

pub(crate) const STATUS: &str = "/var/lib/dpkg/status";

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Installed {
    pub(crate) name: String,
    pub(crate) version: String,
    pub(crate) architecture: String,
    /// The source package, by which distros track vulnerabilities.
    pub(crate) source: Source,
    /// Other source packages that were built into this one, such as Go libraries or the kernel of a
    /// signed kernel package.
    pub(crate) built_using: Vec<Source>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Source {
    pub(crate) name: String,
    pub(crate) version: String,
}

/// Whether `path` is one in which dpkg lists the files of a package.
pub(super) fn is_file_list(path: &str) -> bool {
    path.starts_with("/var/lib/dpkg/info/") && path.ends_with(".list")
}

/// The packages whose files are installed.
pub(crate) fn parse(bytes: &[u8]) -> Result<Vec<Installed>> {
    // Old packages have descriptions in Latin-1.
    let text = String::from_utf8_lossy(bytes);
    let mut packages = Vec::new();
    for paragraph in iter_paragraphs_borrowed(&text) {
        let paragraph = paragraph?;
        let optional = |name: &str| Some(paragraph.get_field(name)?.join().trim().to_owned());
        let required =
            |name: &str| optional(name).with_context(|| format!("an entry has no {name} field"));
        // dpkg keeps an entry for a package that was removed and not purged.
        let status = optional("Status").unwrap_or_default();
        if status.ends_with(" config-files") || status.ends_with(" not-installed") {
            continue;
        }
        let (name, version) = (required("Package")?, required("Version")?);
        let source = Source::parse(&optional("Source").unwrap_or_else(|| name.clone()), &version);
        let lists =
            ["Built-Using", "Static-Built-Using"].map(|it| optional(it).unwrap_or_default());
        let listed = lists.iter().flat_map(|list| list.split(',')).filter(|it| it.contains('('));
        let built_using = listed.map(|text| Source::parse(text, "")).collect();
        let architecture = required("Architecture")?;
        packages.push(Installed { name, version, architecture, source, built_using });
    }
    Ok(packages)
}

impl Source {
    /// Parses `NAME`, `NAME (VERSION)` or `NAME (= VERSION)`.
    fn parse(text: &str, default_version: &str) -> Self {
        let (name, version) = text.split_once('(').unwrap_or((text, default_version));
        let version = version.trim_matches(|c: char| c.is_whitespace() || "=)".contains(c));
        Self { name: name.trim().to_owned(), version: version.to_owned() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_has_the_packages_name_and_version_unless_it_says_otherwise() {
        let status = "Package: a\nVersion: 1\nArchitecture: all\n\n\
            Package: b\nVersion: 2\nArchitecture: all\nSource: of-b\n\n\
            Package: gone\nStatus: deinstall ok config-files\n\n\
            Package: c\nVersion: 3+b1\nArchitecture: all\nSource: of-c (3)\n\
            Built-Using: linux (= 6.1-1),\n go (= 1:2)\nStatic-Built-Using: rust (= 4)\n";
        let packages = parse(status.as_bytes()).unwrap();
        let sources =
            packages.iter().flat_map(|it| [&it.source].into_iter().chain(&it.built_using));
        let found = Vec::from_iter(sources.map(|it| format!("{} {}", it.name, it.version)));
        assert_eq!(found, ["a 1", "of-b 2", "of-c 3", "linux 6.1-1", "go 1:2", "rust 4"]);
    }
}
