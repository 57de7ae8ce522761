//! The requests with which a REST store lists and deletes its objects.

use anyhow::Result;
use async_trait::async_trait;

use crate::store::StoredFile;

/// Every name, and the key of each listed file, is an object's full path in the bucket.
#[async_trait]
pub(in crate::store) trait Listing: Send + Sync {
    /// All objects whose names start with `prefix`.
    async fn list_objects(&self, prefix: &str) -> Result<Vec<StoredFile>>;

    /// Deletes the object `name`, if it exists.
    async fn delete_object(&self, name: &str) -> Result<()>;
}
