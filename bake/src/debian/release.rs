//! A suite's `Release` file: the suite's names, its expiry, and the hashes of its indexes.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, ensure};
use deb822_fast::borrowed::iter_paragraphs_borrowed;
use jiff::Timestamp;
use kbake_common::digest::Digest;
use kbake_common::fail;

use crate::cache::Blob;
use crate::setting_names::MIRROR;

#[derive(Debug)]
pub(super) struct Release {
    pub(super) digest: Digest,
    /// `Suite` and `Codename`.
    names: Vec<String>,
    pub(super) date: Option<Timestamp>,
    valid_until: Option<Timestamp>,
    pub(super) by_hash: bool,
    /// Whether the suite is `NotAutomatic`, like backports, whose newer versions apt does not
    /// prefer.
    pub(super) not_automatic: bool,
    /// Whether `binary-all` holds packages that the other indexes leave out.
    pub(super) separate_all: bool,
    pub(super) files: HashMap<String, Blob>,
}

impl Release {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let paragraph = iter_paragraphs_borrowed(text).next().context("it is empty")??;
        let field = |name| paragraph.get_single(name).map(str::trim);
        let lines = paragraph.get("SHA256").context("it lists no SHA-256 hashes")?;
        let lines = lines.iter().filter(|line| !line.trim().is_empty());
        Ok(Self {
            digest: Digest::of(text),
            names: ["Suite", "Codename"].into_iter().flat_map(field).map(str::to_owned).collect(),
            date: field("Date").map(parse_date).transpose()?,
            valid_until: field("Valid-Until").map(parse_date).transpose()?,
            by_hash: field("Acquire-By-Hash") == Some("yes"),
            not_automatic: field("NotAutomatic") == Some("yes"),
            separate_all: field("No-Support-for-Architecture-all").is_none()
                && field("Architectures").is_some_and(|list| list.split(' ').any(|it| it == "all")),
            files: lines.map(|line| parse_file(line)).collect::<Result<_>>()?,
        })
    }

    /// Refuses the `Release` of another suite. The signature cannot tell, as one key signs many
    /// suites.
    pub(super) fn check_suite(&self, suite: &str) -> Result<()> {
        // Only the part before a slash counts, because the `Release` of jessie/updates says
        // `jessie`.
        let stem = suite.split('/').next().unwrap_or(suite);
        if !self.names.is_empty() && !self.names.iter().any(|name| name == suite || name == stem) {
            fail!(
                "it describes {}, not {suite}", self.names.join(" or ");
                "check the repository's suite, and the mirror"
            );
        }
        Ok(())
    }

    /// Refuses a stale file, with which a mirror could hold back security updates.
    pub(super) fn check_fresh(&self, now: Timestamp) -> Result<()> {
        match self.valid_until {
            Some(until) if until < now => fail!(
                "it expired at {until}";
                "check this machine's clock or use another {MIRROR}; \
                 a suite that gets no more updates needs `archived = true` in its recipe"
            ),
            _ => Ok(()),
        }
    }
}

fn parse_file(line: &str) -> Result<(String, Blob)> {
    let fields: Vec<_> = line.split_whitespace().collect();
    ensure!(fields.len() == 3, "{line:?} is not a hash, a size and a name");
    let size = fields[1].parse().with_context(|| format!("{line:?} has no size"))?;
    let name = fields[2].trim_start_matches("./").to_owned();
    Ok((name, Blob { digest: Digest::from_hex(fields[0])?, size }))
}

/// Archives write RFC 2822 loosely: `UTC` for the zone, one digit for the hour, or `date`'s default.
fn parse_date(text: &str) -> Result<Timestamp> {
    let numeric = text.replace("UTC", "+0000").replace("GMT", "+0000");
    ["%a, %d %b %Y %H:%M:%S %z", "%a %b %d %H:%M:%S %z %Y", "%a %b %d %H:%M:%S %Y %z"]
        .iter()
        .flat_map(|format| [(format, numeric.clone()), (format, format!("{numeric} +0000"))])
        .find_map(|(format, text)| Timestamp::strptime(format, text).ok())
        .ok_or_else(|| anyhow!("{text:?} is not a date"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_are_read_as_archives_write_them() {
        let forms = [
            "Sat, 06 Jul 2019 09:36:02 UTC",
            "Sat, 6 Jul 2019  9:36:02 GMT",
            "Sat, 06 Jul 2019 11:36:02 +0200",
            "Sat Jul  6 09:36:02 UTC 2019",
            "Sat Jul  6 09:36:02 2019",
        ];
        for text in forms {
            assert_eq!(parse_date(text).unwrap().to_string(), "2019-07-06T09:36:02Z", "{text}");
        }
        assert!(parse_date("yesterday").is_err());
    }

    #[test]
    fn the_suite_is_matched_by_either_name() {
        let release = Release::parse("Suite: oldstable\nCodename: jessie\nSHA256:\n").unwrap();
        for suite in ["jessie", "oldstable", "jessie/updates"] {
            release.check_suite(suite).unwrap();
        }
        assert!(release.check_suite("jessie-backports").is_err());
    }
}
