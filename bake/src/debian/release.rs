//! A suite's `Release` file: the suite's names, its expiry, and the hashes of its indexes.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use kbake_common::digest::Digest;
use kbake_common::fail;

use super::fields::{Fields, map_paragraphs};
use crate::cache::Blob;
use crate::download::Checksum;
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
    pub(super) files: HashMap<String, ListedFile>,
}

/// What a `Release` says of one index.
#[derive(Debug, Clone)]
pub(super) enum ListedFile {
    Sha256(Blob),
    Sha512 { checksum: Checksum, hex: String, size: u64 },
}

impl ListedFile {
    /// The file's name in its folder's `by-hash`.
    pub(super) fn by_hash(&self) -> String {
        match self {
            Self::Sha256(blob) => format!("SHA256/{}", blob.digest.hex()),
            Self::Sha512 { hex, .. } => format!("SHA512/{hex}"),
        }
    }
}

impl Release {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let paragraphs = map_paragraphs(text, |fields| Self::of_fields(fields, Digest::of(text)));
        paragraphs.into_iter().next().context("it is empty")?
    }

    fn of_fields(fields: &Fields, digest: Digest) -> Result<Self> {
        // Where a file has both hashes, the later SHA-256 replaces its SHA-512.
        let lists = ["SHA512", "SHA256"].map(|name| fields.required(name).ok());
        if lists.iter().all(Option::is_none) {
            fail!("it lists no SHA-256 or SHA-512 hashes"; "weaker hashes prove nothing; ask its owner for these");
        }
        let lines = lists.iter().flatten().flat_map(|list| list.lines());
        let valid_until = Some(fields.optional("Valid-Until")).filter(|text| !text.is_empty());
        let has_all = fields.optional("Architectures").split_whitespace().any(|it| it == "all");
        Ok(Self {
            digest,
            names: ["Suite", "Codename"].iter().flat_map(|name| fields.required(name)).collect(),
            // apt does without a date that it cannot read, but not without the expiry.
            date: parse_date(&fields.optional("Date")).ok(),
            valid_until: valid_until.as_deref().map(parse_date).transpose()?,
            by_hash: fields.is_yes("Acquire-By-Hash"),
            not_automatic: fields.is_yes("NotAutomatic"),
            separate_all: has_all && fields.optional("No-Support-for-Architecture-all").is_empty(),
            files: lines.filter(|line| !line.is_empty()).map(parse_file).collect::<Result<_>>()?,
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

fn parse_file(line: &str) -> Result<(String, ListedFile)> {
    let fields: Vec<_> = line.split_whitespace().collect();
    ensure!(fields.len() == 3, "{line:?} is not a hash, a size and a name");
    let (hex, name) = (fields[0], fields[2].trim_start_matches("./"));
    let size = fields[1].parse().with_context(|| format!("{line:?} has no size"))?;
    let file = match parse_sha512(hex) {
        Some(checksum) => ListedFile::Sha512 { checksum, hex: hex.to_owned(), size },
        None => ListedFile::Sha256(Blob { digest: Digest::from_hex(hex)?, size }),
    };
    Ok((name.to_owned(), file))
}

/// Returns `None` for anything else, so that no weaker hash can pass for a SHA-512.
pub(crate) fn parse_sha512(hex: &str) -> Option<Checksum> {
    let is_sha512 = hex.len() == 128 && hex.bytes().all(|digit| digit.is_ascii_hexdigit());
    Checksum::parse(hex.as_bytes(), "").filter(|_| is_sha512)
}

/// Reads the three forms of HTTP's dates, as apt does, and `date`'s default.
fn parse_date(text: &str) -> Result<Timestamp> {
    // apt does not check the day of the week, and archives do get it wrong.
    let date = text.split_once(' ').unwrap_or_default().1.trim();
    let numeric = date.replace("UTC", "+0000").replace("GMT", "+0000").replace(" Z", " +0000");
    ["%d %b %Y %T %z", "%d-%b-%y %T %z", "%b %d %T %z %Y", "%b %d %T %Y %z"]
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
            "Mon, 06 Jul 2019 09:36:02 Z",
            "Saturday, 06-Jul-19 09:36:02 GMT",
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
