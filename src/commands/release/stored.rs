//! The JSON files that a release stores and reads again, each with its format.

use anyhow::{Context, Result};
use kbake_common::error::Advise;
use kbake_common::reject;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

#[derive(Deserialize)]
struct Anything {}

pub(super) fn render(content: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(&Stored { format: FORMAT, content })? + "\n")
}

pub(super) fn parse<T: DeserializeOwned>(bytes: &[u8], name: &str) -> Result<T> {
    refuse_newer(bytes, name)?;
    let stored = serde_json::from_slice::<Stored<T>>(without_mark(bytes));
    Ok(stored.with_context(|| format!("{name} is damaged")).invalid()?.content)
}

pub(super) fn refuse_newer(bytes: &[u8], name: &str) -> Result<()> {
    if let Ok(Stored { format, content: Anything {} }) = serde_json::from_slice(without_mark(bytes))
        && format > FORMAT
    {
        reject!("{name} has format {format}, which is newer than this kbake"; "upgrade kbake");
    }
    Ok(())
}

fn without_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}
