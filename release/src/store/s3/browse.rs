//! Lists, downloads and deletes objects in S3.

use anyhow::{Context, Result};
use async_trait::async_trait;
use kbake_common::retry::Fault;
use reqwest::Method;
use reqwest::header::RANGE;

use super::bucket::{Operation, unless_absent};
use super::client::S3;
use super::listing;
use super::session::Session;
use crate::store::{Browse, Download, StoredFile};

#[async_trait]
impl Browse for S3 {
    async fn list(&self, prefix: &str) -> Result<Vec<StoredFile>> {
        let (root, prefix) = (self.locate("")?, self.locate(prefix)?);
        let (mut files, mut token) = (Vec::new(), None::<String>);
        loop {
            let attempt = || listing::page(&self.bucket, &prefix, token.as_deref(), false);
            let page = self.transfers.retry(attempt).await?;
            let page = page.ok().context("the bucket has moved to another region")?;
            files.extend(page.files().filter_map(|file| {
                Some(StoredFile { key: file.key.strip_prefix(&root)?.to_owned(), ..file })
            }));
            if !page.is_truncated {
                return Ok(files);
            }
            let next = page.next_continuation_token;
            token = Some(next.context("the store has cut its list short, and gives no more")?);
        }
    }

    async fn download(&self, key: &str, download: &Download<'_>) -> Result<bool> {
        let key = self.locate(key)?;
        self.transfers.retry(|| self.download_rest(&key, download)).await
    }

    async fn delete(&self, key: &str) -> Result<()> {
        let key = self.locate(key)?;
        let attempt = || async {
            let reply = self.bucket.send(Operation::new(Method::DELETE, &key, &[])).await?;
            unless_absent(reply, "s3:DeleteObject")
        };
        self.transfers.retry(attempt).await.map(drop)
    }

    async fn last_upload_activity(&self, prefix: &str) -> Result<Option<jiff::Timestamp>> {
        let mut times = Vec::<String>::new();
        for session in Session::unfinished(self, &self.locate(prefix)?).await? {
            let parts = session.parts().await?;
            times.extend(session.initiated);
            times.extend(parts.into_values().filter_map(|part| part.last_modified));
        }
        Ok(times.iter().filter_map(|time| time.parse().ok()).max())
    }

    async fn abort_uploads(&self, prefix: &str) -> Result<()> {
        for session in Session::unfinished(self, &self.locate(prefix)?).await? {
            session.abort().await;
        }
        Ok(())
    }
}

impl S3 {
    /// Makes one attempt to fetch what `download` still lacks.
    async fn download_rest(&self, key: &str, download: &Download<'_>) -> Result<bool, Fault> {
        let mut operation = Operation::new(Method::GET, key, &[]);
        if let Some(range) = download.range() {
            operation.headers.insert(RANGE, range.parse()?);
        }
        let reply = self.bucket.send(operation).await?;
        let Some(object) = unless_absent(reply, "s3:GetObject")? else { return Ok(false) };
        download.receive_reply(&self.bucket.aws.http, object).await.map(|()| true)
    }
}
