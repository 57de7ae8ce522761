//! Lists, downloads and deletes objects in a REST store.

use anyhow::Result;
use async_trait::async_trait;

use super::{Listed, RestStore, Service};
use crate::store::{Browse, Download, StoredFile, object};

#[async_trait]
impl<S: Service> Browse for RestStore<S> {
    async fn list(&self, prefix: &str) -> Result<Vec<StoredFile>> {
        let root = object::locate(&self.prefix, "")?;
        let objects = self.service.list_objects(&object::locate(&self.prefix, prefix)?).await?;
        let as_file = |Listed { name, size, written, .. }| StoredFile { key: name, size, written };
        Ok(objects.into_iter().filter_map(|object| object.below(&root)).map(as_file).collect())
    }

    async fn download(&self, key: &str, download: &Download<'_>) -> Result<bool> {
        let (name, rest) = (object::locate(&self.prefix, key)?, self.service.rest());
        let Some(found) = self.service.head(&name).await? else { return Ok(false) };
        let attempt = || async {
            let call = self.service.download(&name, &found).header_if("range", download.range());
            download.receive_reply(&rest.http, rest.open(&call).await?).await
        };
        rest.transfers.retry(attempt).await.map(|()| true)
    }

    async fn delete(&self, key: &str) -> Result<()> {
        self.service.delete_object(&object::locate(&self.prefix, key)?).await
    }
}
