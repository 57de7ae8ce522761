//! The ways to name a release.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use derive_more::Display;
use kbake_common::http::redact;
use kbake_common::reject;
use url::Url;

use super::Version;
use crate::setting_names::KUBERNETES;
use crate::urls::parse_url;

#[derive(Debug, Clone, PartialEq, Eq, Display)]
pub(crate) enum Spec {
    Official(Name),
    #[display("{}", redact(_0))]
    Url(Url),
    #[display("{}", _0.display())]
    Tarball(PathBuf),
    #[display("{}", _0.display())]
    Folder(PathBuf),
}

/// A release on the official site.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Name {
    Version(Version),
    /// `stable` or `latest`, of all or of one minor version.
    Marker {
        channel: &'static str,
        line: Option<(u64, u64)>,
    },
}

impl Spec {
    /// A name wins over a file of that name, which can be written `./NAME`.
    pub(crate) fn parse(text: &str) -> Result<Self> {
        if text.contains("://") {
            return parse_url(text)
                .map(Self::Url)
                .with_context(|| format!("{KUBERNETES} is wrong"));
        }
        match (Name::parse(text), PathBuf::from(text)) {
            (Some(name), _) => Ok(Self::Official(name)),
            (None, path) if path.is_dir() => Ok(Self::Folder(path)),
            (None, path) if path.exists() => Ok(Self::Tarball(path)),
            // It is not repeated, as it may hold a password.
            (None, _) if text.contains(['@', '?']) => {
                reject!("{KUBERNETES} is no file, and no URL"; "start a URL with https://")
            }
            (None, _) => reject!(
                "{text:?} is no Kubernetes version, and there is no such file";
                "give a version (v1.32.3), a marker (1.32, stable, latest), a URL, a tarball or a folder"
            ),
        }
    }

    pub(crate) fn version(version: Version) -> Self {
        Self::Official(Name::Version(version))
    }

    /// Whether it could name `version`, today or some other day.
    pub(crate) fn admits(&self, version: &Version) -> bool {
        match self {
            Self::Official(Name::Version(own)) => own == version,
            Self::Official(Name::Marker { line: Some(line), .. }) => {
                *line == (version.major(), version.minor())
            }
            _ => true,
        }
    }

    /// The version, if this names one release on the official site.
    pub(crate) fn official_version(self) -> Option<Version> {
        if let Self::Official(Name::Version(version)) = self { Some(version) } else { None }
    }

    /// The version, or the first of a marker's minor line, where the name alone tells.
    pub(super) fn foreseen(&self) -> Option<Version> {
        match self {
            Self::Official(Name::Version(version)) => Some(version.clone()),
            Self::Official(Name::Marker { line, .. }) => {
                line.map(|(major, minor)| Version::new(major, minor, 0))
            }
            _ => None,
        }
    }
}

impl Name {
    fn parse(text: &str) -> Option<Self> {
        if let Ok(version) = text.parse() {
            return Some(Self::Version(version));
        }
        let line = |text: &str| {
            let (major, minor) = text.strip_prefix('v').unwrap_or(text).split_once('.')?;
            Some((major.parse().ok()?, minor.parse().ok()?))
        };
        let marker = |channel| match text.strip_prefix(channel)? {
            "" => Some(Self::Marker { channel, line: None }),
            rest => Some(Self::Marker { channel, line: Some(line(rest.strip_prefix('-')?)?) }),
        };
        let bare = line(text).map(|line| Self::Marker { channel: "stable", line: Some(line) });
        bare.or_else(|| ["stable", "latest"].into_iter().find_map(marker))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Version(version) => version.fmt(f),
            Self::Marker { channel, line: None } => f.write_str(channel),
            Self::Marker { channel, line: Some((major, minor)) } => {
                write!(f, "{channel}-{major}.{minor}")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_read() {
        let cases = [
            ("1.32.3", "v1.32.3"),
            ("v1.32", "stable-1.32"),
            ("stable", "stable"),
            ("latest-1.33", "latest-1.33"),
            ("https://me:secret@example.com/k.tar.gz?sig=1", "https://example.com/k.tar.gz"),
        ];
        for (text, shown) in cases {
            assert_eq!(Spec::parse(text).unwrap().to_string(), shown);
        }
        for text in ["stabel", "1", "stable-", "ftp://example.com/k", ""] {
            assert!(Spec::parse(text).is_err(), "{text}");
        }
        assert!(
            !Spec::parse("me:secret@example.com/k").unwrap_err().to_string().contains("secret")
        );
    }
}
