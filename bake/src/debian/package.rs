//! One version of one package, as an index or a `.deb` describes it.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use derive_more::Display;
use kbake_common::architecture::Architecture;
use kbake_common::digest::Digest;
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::Version;
use super::fields::{Fields, map_paragraphs};
use crate::cache::Blob;

/// All that is needed to fetch a package and to name it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, Display)]
#[display("{name} {version}")]
pub(crate) struct Pinned {
    pub(crate) name: String,
    pub(crate) version: Version,
    pub(crate) architecture: String,
    /// The name of the archive that has the package, or `None` for the user's own `.deb`.
    pub(crate) archive: Option<String>,
    /// The package file's path, relative to the archive's URL.
    pub(crate) path: String,
    #[serde(flatten)]
    pub(crate) blob: Blob,
    pub(crate) installed_size: u64,
    /// Set if the index has no SHA-256 for the package, which makes the digest in `blob` a mere
    /// placeholder. The resolve stage replaces that, so a lock never has this field.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) other_hash: Option<OtherHash>,
}

/// What an index has for a package in place of a SHA-256.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum OtherHash {
    Sha512(String),
    /// MD5, SHA-1 or nothing.
    Weak,
}

/// A package and its relations. The relations are parsed only when the solver needs them, which for
/// most packages it never does.
#[derive(Debug, Clone)]
pub(crate) struct Package {
    pub(crate) pinned: Pinned,
    pub(super) essential: bool,
    /// The rank of its `Priority`, lowest for `required`. It decides between providers of a virtual
    /// package.
    pub(super) priority: usize,
    /// Whether it is from a suite such as backports, which is used only if no other version fits.
    pub(super) last_resort: bool,
    pub(super) pre_depends: String,
    pub(super) depends: String,
    /// `Conflicts` and `Breaks` together, since a fresh install treats both alike.
    pub(super) conflicts: String,
    pub(super) provides: String,
}

impl Package {
    /// Reads a `Packages` index, and keeps what runs on `architecture`. Like apt, it passes over an
    /// entry that cannot be installed.
    pub(super) fn parse_index(text: &str, archive: &str, architecture: Architecture) -> Vec<Self> {
        let entries = map_paragraphs(text, |fields| Self::of_entry(fields, archive).ok());
        entries.into_iter().flatten().filter(|package| package.runs_on(architecture)).collect()
    }

    fn of_entry(fields: &Fields, archive: &str) -> Result<Self> {
        let (digest, other_hash) = match Digest::from_hex(&fields.optional("SHA256")) {
            Ok(digest) => (digest, None),
            Err(_) => {
                let other = fields.required("SHA512").map_or(OtherHash::Weak, OtherHash::Sha512);
                (Digest::of(""), Some(other))
            }
        };
        let blob = Blob { digest, size: fields.required("Size")?.parse()? };
        let mut package = fields.package(Some(archive), fields.required("Filename")?, blob)?;
        package.pinned.other_hash = other_hash;
        Ok(package)
    }

    /// Reads the `control` file of the `.deb` that is `blob`.
    pub(super) fn parse_control(text: &str, file_name: String, blob: Blob) -> Result<Self> {
        let packages = map_paragraphs(text, |fields| fields.package(None, file_name.clone(), blob));
        packages.into_iter().next().context("it is empty")?
    }

    pub(super) fn runs_on(&self, architecture: Architecture) -> bool {
        ["all", architecture.as_str()].contains(&self.pinned.architecture.as_str())
    }
}

impl Fields<'_> {
    fn package(&self, archive: Option<&str>, path: String, blob: Blob) -> Result<Package> {
        let name = self.required("Package")?;
        ensure!(is_name(&name), "{name:?} is not a package name");
        let kibibytes: u64 = self.optional("Installed-Size").parse().unwrap_or(0);
        let priority = self.optional("Priority");
        Ok(Package {
            pinned: Pinned {
                name,
                version: self.required("Version")?.as_str().into(),
                architecture: self.required("Architecture")?,
                archive: archive.map(str::to_owned),
                path,
                blob,
                installed_size: kibibytes.saturating_mul(1024),
                other_hash: None,
            },
            essential: self.is_yes("Essential"),
            priority: ["required", "important", "standard"]
                .iter()
                .take_while(|&&level| level != priority)
                .count(),
            last_resort: false,
            pre_depends: self.optional("Pre-Depends"),
            depends: self.optional("Depends"),
            conflicts: self.optional("Conflicts") + "," + &self.optional("Breaks"),
            provides: self.optional("Provides"),
        })
    }
}

/// Whether dpkg accepts `name` for a package. It accepts a little more than Debian Policy allows.
fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-._".contains(&byte))
}

impl Pinned {
    /// The `uname -r` of the kernel in this package, if it is the image of one.
    pub(crate) fn kernel_release(&self) -> Option<&str> {
        let release = self.name.strip_prefix("linux-image-")?;
        let release = release.trim_start_matches("unsigned-").trim_end_matches("-unsigned");
        let is_image = release.starts_with(|c: char| c.is_ascii_digit());
        (is_image && !release.ends_with("-dbg")).then_some(release)
    }

    /// A request for exactly this version of the package.
    pub(crate) fn wanted(&self) -> Wanted {
        Wanted { name: self.name.clone(), version: Some(self.version.clone()) }
    }
}

/// A package that a recipe or a user asks for: `NAME` or `NAME=VERSION`.
#[derive(Debug, Clone, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub(crate) struct Wanted {
    pub(crate) name: String,
    pub(crate) version: Option<Version>,
}

impl Wanted {
    /// Returns `all` with only the last request for each package name.
    pub(crate) fn latest(all: &[Self]) -> Vec<Self> {
        let mut latest = Vec::<Self>::new();
        for wanted in all {
            latest.retain(|earlier| earlier.name != wanted.name);
            latest.push(wanted.clone());
        }
        latest
    }
}

impl fmt::Display for Wanted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.version.iter().try_for_each(|version| write!(f, "={version}"))
    }
}

impl FromStr for Wanted {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, version) = text.split_once('=').map_or((text, None), |(n, v)| (n, Some(v)));
        ensure!(
            is_name(name) && version != Some(""),
            "{text:?} is not one package, as NAME or NAME=VERSION"
        );
        Ok(Self { name: name.to_owned(), version: version.map(Version::from) })
    }
}
