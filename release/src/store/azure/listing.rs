//! Reads Azure's list of blobs.

use anyhow::{Context, Result};
use jiff::fmt::rfc2822::DateTimeParser;
use serde::Deserialize;

use crate::store::rest::Listed;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Page {
    blobs: Blobs,
    /// Empty on the last page.
    #[serde(default)]
    next_marker: String,
}

#[derive(Deserialize)]
struct Blobs {
    #[serde(default, rename = "Blob")]
    blobs: Vec<Blob>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Blob {
    name: String,
    properties: Properties,
}

#[derive(Deserialize)]
struct Properties {
    #[serde(rename = "Last-Modified")]
    last_modified: String,
    #[serde(rename = "Content-Length")]
    size: u64,
    /// An account with a hierarchical namespace lists its folders too, as `directory`.
    #[serde(default, rename = "ResourceType")]
    resource_type: String,
}

/// The blobs on one page, and the marker of the next page if there is one.
pub(super) fn parse_page(xml: &[u8]) -> Result<(Vec<Listed>, Option<String>)> {
    let page: Page = quick_xml::de::from_reader(xml).context("cannot read the list of blobs")?;
    let mut blobs = Vec::new();
    for Blob { name, properties } in page.blobs.blobs {
        if properties.resource_type != "directory" {
            let written = DateTimeParser::new().parse_timestamp(&properties.last_modified).ok();
            blobs.push(Listed { name, size: properties.size, md5: None, written });
        }
    }
    Ok((blobs, Some(page.next_marker).filter(|marker| !marker.is_empty())))
}
