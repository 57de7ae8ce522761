//! Reads what the overlays crate embeds, and the TOML and text files that users write.

use std::fmt::Display;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use kbake_common::error::{Advise, nearest, odd_space, position};
use kbake_common::{reject, small_file};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize};

/// The `format` key of a file that users write. Leaving it out means 1, which is all there is so far.
#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize)]
#[serde(into = "u32")]
pub(crate) struct Format;

impl<'de> Deserialize<'de> for Format {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match u32::deserialize(deserializer) {
            Ok(1) => Ok(Self),
            Ok(_) => Err(D::Error::custom("this kbake reads only format 1; upgrade it")),
            Err(_) => Err(D::Error::custom("the format is a number: write 1, with no quotes")),
        }
    }
}

impl From<Format> for u32 {
    fn from(_: Format) -> Self {
        1
    }
}

/// A text file that is built into kbake. It panics if that is missing, which the tests would catch.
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
    to_text(&small_file::read(path).invalid()?, path.display())
}

/// Like [`read_text`], for the `bytes` of a file that has been read already. Errors call it `name`.
pub(crate) fn to_text(bytes: &[u8], name: impl Display) -> Result<String> {
    let Some(text) = kbake_common::text::decode(bytes) else {
        reject!("{name} is not UTF-8 text"; "save it as UTF-8");
    };
    Ok(text.replace("\r\n", "\n"))
}

/// Parses TOML. An error has its line and column and, for an unknown key, the nearest name.
pub(crate) fn parse_toml<T: DeserializeOwned>(text: &str, name: &str) -> Result<T> {
    toml::from_str(text).or_else(|error: toml::de::Error| {
        // Build the message here: toml's own quotes the faulty line, which may hold a password.
        let at = error.span().unwrap_or_default().start;
        let place = position(text, at);
        let message = error.message().trim();
        // serde says: unknown field `a`, expected one of `b`, `c`
        let mut quoted = message.split('`').skip(1).step_by(2);
        let unknown = quoted.next().filter(|_| message.starts_with("unknown "));
        let hint = match unknown.and_then(|unknown| nearest(unknown, quoted)) {
            Some(near) => format!("did you mean `{near}`?"),
            None => odd_space(text, at).unwrap_or_else(|| remedy(text, at).to_owned()),
        };
        Err(anyhow!("{message}"))
            .context(format!("cannot read {name}:{place}"))
            .hint(hint)
            .invalid()
    })
}

/// The hint for a TOML error at `offset`. A date gets its own, as toml's errors do not show the
/// right form.
fn remedy(text: &str, offset: usize) -> &'static str {
    let line = text.get(..offset).and_then(|before| before.rsplit('\n').next());
    if line.is_some_and(|line| line.contains("security_fixes_until")) {
        "write a date as year, month and day, in quotes: \"2028-06-30\""
    } else {
        "docs/recipes.md and docs/images.md describe the formats"
    }
}
