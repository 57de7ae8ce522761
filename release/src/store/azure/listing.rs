//! Lists and deletes blobs in Azure.

use anyhow::{Context, Result};
use async_trait::async_trait;
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::Method;
use serde::Deserialize;

use super::{Container, blob_call};
use crate::net::rest::Tolerate;
use crate::store::StoredFile;
use crate::store::rest::Listing;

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

#[async_trait]
impl Listing for Container {
    async fn list_objects(&self, prefix: &str) -> Result<Vec<StoredFile>> {
        let (mut files, mut marker) = (Vec::new(), None::<String>);
        loop {
            let call = blob_call(Method::GET, self.url.clone())
                .query("restype", "container")
                .query("comp", "list")
                .query("prefix", prefix)
                .query_if("marker", marker.as_deref());
            let reply = self.rest.send(call).await?;
            let page: Page = quick_xml::de::from_reader(&*reply.body)
                .context("cannot read the list of blobs")?;
            for Blob { name, properties } in page.blobs.blobs {
                if properties.resource_type != "directory" {
                    let written = DateTimeParser::new().parse_timestamp(&properties.last_modified);
                    files.push(StoredFile {
                        key: name,
                        size: properties.size,
                        written: written.ok(),
                    });
                }
            }
            if page.next_marker.is_empty() {
                return Ok(files);
            }
            marker = Some(page.next_marker);
        }
    }

    async fn delete_object(&self, name: &str) -> Result<()> {
        self.rest.send(self.blob(Method::DELETE, name)).await.tolerate(&[404]).map(drop)
    }
}
