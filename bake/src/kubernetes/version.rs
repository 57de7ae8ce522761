//! Kubernetes' versions, such as `v1.32.3` and `v1.5.0-alpha.1.23+0123abcd`.

use std::str::FromStr;

use anyhow::{Context, Result};
use derive_more::Display;
use semver::VersionReq;
use serde_with::{DeserializeFromStr, SerializeDisplay};

#[derive(Debug, Clone, PartialEq, Eq, Display, SerializeDisplay, DeserializeFromStr)]
#[display("v{_0}")]
pub(crate) struct Version(semver::Version);

impl Version {
    pub(crate) fn new(major: u64, minor: u64, patch: u64) -> Self {
        Self(semver::Version::new(major, minor, patch))
    }

    pub(crate) fn major(&self) -> u64 {
        self.0.major
    }

    pub(crate) fn minor(&self) -> u64 {
        self.0.minor
    }

    /// A pre-release counts as the release that it leads to, whose flags it already has.
    pub(crate) fn is_in(&self, range: &VersionReq) -> bool {
        range.matches(&semver::Version::new(self.0.major, self.0.minor, self.0.patch))
    }

    /// The commit of a development build, which has neither a tag nor an official download.
    pub(crate) fn commit(&self) -> Option<&str> {
        let commit = self.0.build.split('-').next()?;
        (commit.len() >= 7 && commit.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(commit)
    }
}

impl FromStr for Version {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let bare = text.strip_prefix('v').unwrap_or(text);
        bare.parse().map(Self).ok().context("it is not a version such as v1.32.3")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_development_build_belongs_to_its_release_and_names_its_commit() {
        let version: Version = "v1.5.0-alpha.1.23+0123abcd-dirty".parse().unwrap();
        assert!(version.is_in(&">=1.5, <1.6".parse().unwrap()));
        assert_eq!(version.commit(), Some("0123abcd"));
        assert_eq!("1.32.3+k3s1".parse::<Version>().unwrap().commit(), None);
    }
}
