//! Lists and deletes objects in Swift. A large object's parts are listed, and deleted, as objects.

use anyhow::Result;
use async_trait::async_trait;

use super::{Container, Listed};
use crate::store::StoredFile;
use crate::store::rest::Listing;

#[async_trait]
impl Listing for Container {
    async fn list_objects(&self, prefix: &str) -> Result<Vec<StoredFile>> {
        let as_file = |listed: Listed| StoredFile {
            written: format!("{}Z", listed.last_modified.trim_end_matches('Z')).parse().ok(),
            key: listed.name,
            size: listed.bytes,
        };
        Ok(self.list(prefix).await?.into_iter().map(as_file).collect())
    }

    async fn delete_object(&self, name: &str) -> Result<()> {
        self.delete(name).await
    }
}
