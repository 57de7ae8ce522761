//! Reads the entries of a Debian changelog, as deb-changelog(5) describes them.

use std::collections::BTreeSet;
use std::io::Read;

use kbake_common::size::MIB;

use crate::debian::Version;
use crate::software::dpkg::Installed;
use crate::unpack::compression::decompress;

/// The kernel's changelog is the longest by far, with under 10 MiB.
pub(super) const LONGEST: u64 = 64 * MIB;

/// The CVEs in the entries that are newer than `old_version` of `package`, and whether the changelog
/// reaches back that far. `None` if the compressed `changelog` cannot tell.
pub(super) fn cves_since(
    old_version: &str,
    package: &Installed,
    changelog: &[u8],
) -> Option<(BTreeSet<String>, bool)> {
    let old = source_version(old_version, &package.version, &package.source.version)?;
    let mut text = Vec::new();
    decompress(changelog).ok()?.take(LONGEST).read_to_end(&mut text).ok()?;
    let text = String::from_utf8_lossy(&text);
    // Some packages have only their upstream's changelog, in a format of its own.
    let mut lines = text.lines().skip_while(|line| entry_version(line).is_none());
    let mut cves = BTreeSet::new();
    let is_complete = lines.any(|line| {
        cves.extend(cves_in(line));
        entry_version(line).is_some_and(|version| version <= old)
    });
    Some((cves, is_complete))
}

/// The version in an entry's first line: `NAME (VERSION) SUITE; urgency=high`.
fn entry_version(line: &str) -> Option<Version> {
    let (name, rest) = line.split_once(" (")?;
    let (version, rest) = rest.split_once(')')?;
    (!name.contains([' ', '\t']) && rest.contains(';')).then(|| version.into())
}

fn cves_in(line: &str) -> impl Iterator<Item = String> {
    line.split("CVE-").skip(1).filter_map(|rest| {
        let (year, rest) = rest.split_once('-')?;
        let number = rest.split(|c: char| !c.is_ascii_digit()).next()?;
        let is_year = year.len() == 4 && year.bytes().all(|byte| byte.is_ascii_digit());
        (is_year && number.len() >= 4).then(|| format!("CVE-{year}-{number}"))
    })
}

/// The version of the source that the package's `old` version was built from, which a lock does not
/// record. `new` is the package's version now, and `new_source` that of its source.
fn source_version(old: &str, new: &str, new_source: &str) -> Option<Version> {
    let (old, new) = (without_rebuild(old), without_rebuild(new));
    let numbering = |version: &str| {
        let epoch = version.split_once(':').map(|(epoch, _)| epoch.to_owned());
        (epoch, Version::from(version).upstream_release())
    };
    if numbering(new) == numbering(new_source) {
        return Some(old.into());
    }
    // A package with numbers of its own, such as lvm2's libdevmapper, still has its source's revision.
    let (old_upstream, old_revision) = old.rsplit_once('-')?;
    let (new_upstream, _) = new.rsplit_once('-')?;
    let (source_upstream, _) = new_source.rsplit_once('-')?;
    (old_upstream == new_upstream)
        .then(|| format!("{source_upstream}-{old_revision}").as_str().into())
}

/// A version without the `+b1` of a rebuild from an unchanged source.
fn without_rebuild(version: &str) -> &str {
    let rebuild = version.rsplit_once("+b").filter(|(_, number)| number.parse::<u32>().is_ok());
    rebuild.map_or(version, |(version, _)| version)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_old_source_version_follows_from_the_packages() {
        let cases = [
            ("3.5.1-1+b1", "3.5.4-1", "3.5.4-1", Some("3.5.1-1")),
            ("6.12.43-1", "6.12.48-1", "6.12.48+1", Some("6.12.43-1")),
            ("1:2.41-4", "1:2.41-5", "2.41-5", Some("2.41-4")),
            ("2:1.02.205-1", "2:1.02.205-2+b1", "2.03.31-2", Some("2.03.31-1")),
            ("2:1.02.185-2", "2:1.02.205-2", "2.03.31-2", None),
        ];
        for (old, new, source, expected) in cases {
            assert_eq!(source_version(old, new, source), expected.map(Version::from), "{old}");
        }
    }

    #[test]
    fn only_whole_ids_count() {
        let line = "(CVE-2025-1234, CVE-2025-123456) CVE-2025-XXXX CVE-25-1234 CVE-2024-0001.patch";
        let found = Vec::from_iter(cves_in(line));
        assert_eq!(found, ["CVE-2025-1234", "CVE-2025-123456", "CVE-2024-0001"]);
    }
}
