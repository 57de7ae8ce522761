//! The settings that a bake takes from environment variables.

use std::env::{var, var_os};
use std::path::PathBuf;

use anyhow::{Context, Result};
use jiff::Timestamp;
use kbake_common::{caller, reject};
use url::Url;

use crate::urls::parse_url;

pub(crate) const KUBERNETES_SITE: &str = "https://dl.k8s.io";
const SNAPSHOTS: &str = "KBAKE_SNAPSHOT_URL";
const GITHUB: &str = "https://github.com";

pub(crate) struct Environment {
    pub(crate) cache_folder: PathBuf,
    pub(crate) apt_folder: PathBuf,
    pub(crate) netrc: Option<PathBuf>,
    pub(crate) kubernetes_site: Url,
    pub(crate) github: Url,
    /// `KBAKE_SNAPSHOT_URL`: an archive to use in place of the public snapshot archives.
    pub(crate) snapshots: Option<Url>,
    /// `KBAKE_MIRROR`: apt mirrors, each written as `[NAME=]URL`.
    pub(crate) mirrors: Vec<String>,
    pub(crate) source_date: Option<Timestamp>,
}

impl Environment {
    pub(crate) fn read() -> Result<Self> {
        let mirrors = text("KBAKE_MIRROR").unwrap_or_default();
        Ok(Self {
            cache_folder: caller::cache_folder()?,
            apt_folder: path("KBAKE_APT_DIR").unwrap_or("/etc/apt".into()),
            netrc: path("NETRC").or_else(|| Some(caller::home()?.join(".netrc"))),
            kubernetes_site: site("KBAKE_KUBERNETES_URL", KUBERNETES_SITE)?,
            github: site("KBAKE_GITHUB_URL", GITHUB)?,
            snapshots: text(SNAPSHOTS).map(|url| site(SNAPSHOTS, &url)).transpose()?,
            mirrors: mirrors.split_whitespace().map(str::to_owned).collect(),
            source_date: text("SOURCE_DATE_EPOCH").map(|text| source_date(&text)).transpose()?,
        })
    }
}

/// The value of a variable. An empty one counts as unset, since CI systems pass unset ones that
/// way.
fn text(name: &str) -> Option<String> {
    var(name).ok().filter(|value| !value.is_empty())
}

fn path(name: &str) -> Option<PathBuf> {
    var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn site(name: &str, default: &str) -> Result<Url> {
    parse_url(text(name).as_deref().unwrap_or(default)).with_context(|| format!("{name} is wrong"))
}

/// Parses `SOURCE_DATE_EPOCH`. A time before 1980 is raised to it, as FAT cannot store one. A
/// future time is refused, as files would then keep their real times and the disk would not be
/// reproducible.
fn source_date(text: &str) -> Result<Timestamp> {
    const START_OF_1980: i64 = 315_532_800;
    match text.parse() {
        Ok(seconds) if (0..=Timestamp::now().as_second()).contains(&seconds) => {
            Ok(Timestamp::from_second(seconds.max(START_OF_1980))?)
        }
        _ => reject!(
            "SOURCE_DATE_EPOCH is {text:?}, which is not a time in the past";
            "give it in seconds since 1970, as `date +%s` prints them"
        ),
    }
}
