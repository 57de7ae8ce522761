//! Reads what the overlays crate embeds, and the TOML and text files that users write.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use kbake_common::error::{Advise, nearest, position};
use kbake_common::reject;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The `format` key of a file that users write. Leaving it out means 1, which is all there is so far.
#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "u32", into = "u32")]
pub(crate) struct Format;

impl TryFrom<u32> for Format {
    type Error = &'static str;

    fn try_from(format: u32) -> Result<Self, Self::Error> {
        (format == 1).then_some(Self).ok_or("this kbake reads only format 1; upgrade it")
    }
}

impl From<Format> for u32 {
    fn from(_: Format) -> Self {
        1
    }
}

/// A built-in text file. The tests load every one, so a fault here is kbake's own.
pub(crate) fn text(path: &str) -> &'static str {
    let bytes = kbake_overlays::file(path).unwrap_or_else(|| panic!("{path} is not built in"));
    str::from_utf8(bytes).unwrap_or_else(|_| panic!("{path} is not text"))
}

/// A built-in TOML file.
pub(crate) fn table<T: DeserializeOwned>(path: &str) -> T {
    parse_toml(text(path), path).unwrap_or_else(|error| panic!("{error:#}"))
}

/// A user's text file, whichever byte order mark and line ends their editor gave it.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let bytes = fs_err::read(path).invalid()?;
    let Some(text) = kbake_common::text::decode(&bytes) else {
        reject!("{} is not UTF-8 text", path.display(); "save it as UTF-8");
    };
    Ok(text.replace("\r\n", "\n"))
}

/// Parses TOML. An error has its line and column and, for an unknown key, the nearest name.
pub(crate) fn parse_toml<T: DeserializeOwned>(text: &str, name: &str) -> Result<T> {
    toml::from_str(text).or_else(|error: toml::de::Error| {
        // toml's own rendering quotes the line, which may hold a password.
        let place = position(text, error.span().unwrap_or_default().start);
        let message = error.message().trim();
        // serde says: unknown field `a`, expected one of `b`, `c`
        let mut quoted = message.split('`').skip(1).step_by(2);
        let unknown = quoted.next().filter(|_| message.starts_with("unknown "));
        let hint = match unknown.and_then(|unknown| nearest(unknown, quoted)) {
            Some(near) => format!("did you mean `{near}`?"),
            None => "docs/recipes.md and docs/images.md describe the formats".to_owned(),
        };
        Err(anyhow!("{message}"))
            .context(format!("cannot read {name}:{place}"))
            .hint(hint)
            .invalid()
    })
}
