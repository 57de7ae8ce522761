//! `kbake-overlay.toml`: the modes, owners, links and units that a folder of files cannot express.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::data;

pub(super) const FILE: &str = "kbake-overlay.toml";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Settings {
    #[serde(rename = "format")]
    _format: data::Format,
    /// Whether the files are for root only. If it is not set, their modes on the host decide.
    pub(super) private: Option<bool>,
    pub(super) enable: Vec<String>,
    /// By the path as the user wrote it, which may lack the first slash.
    pub(super) paths: BTreeMap<PathBuf, PathSettings>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct PathSettings {
    mode: Option<Mode>,
    pub(super) owner: Option<String>,
    pub(super) link: Option<PathBuf>,
    pub(super) folder: bool,
}

/// A mode is written as a string, because TOML would read a bare 644 as a decimal number.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
struct Mode(u32);

impl TryFrom<String> for Mode {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let mode = u32::from_str_radix(&text, 8).ok().filter(|&mode| mode <= 0o7777);
        mode.map(Self).ok_or("a mode is octal, such as \"0600\"")
    }
}

impl Settings {
    pub(super) fn by_absolute_path(&self) -> BTreeMap<PathBuf, &PathSettings> {
        self.paths.iter().map(|(path, settings)| (Path::new("/").join(path), settings)).collect()
    }
}

impl PathSettings {
    pub(super) fn mode(&self) -> Option<u32> {
        self.mode.map(|Mode(mode)| mode)
    }
}
