//! Writes and reads a release's JSON files: the lock, the receipts and `release.json`. They share
//! one format version.

use anyhow::Result;
use kbake_common::stored;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

pub(super) fn render(content: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(&Stored { format: FORMAT, content })? + "\n")
}

pub(super) fn parse<T: DeserializeOwned>(bytes: &[u8], name: &str, remedy: &str) -> Result<T> {
    stored::parse(bytes, name, FORMAT, remedy).map(|stored: Stored<T>| stored.content)
}

pub(super) fn refuse_newer(bytes: &[u8], name: &str) -> Result<()> {
    stored::refuse_newer(bytes, name, FORMAT)
}
