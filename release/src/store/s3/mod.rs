//! S3, and the stores that speak its protocol.

mod browse;
mod bucket;
mod client;
mod headers;
mod listing;
mod multipart;
mod session;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures_util::future::BoxFuture;
use kbake_common::digest::Digest;
use kbake_common::transfers::Transfers;
use reqwest::Method;
use reqwest::header::{ETAG, HeaderMap};

use self::bucket::Operation;
use self::client::S3;
use super::{Comparison, Encryption, Expect, LARGEST_SMALL_FILE, SmallFile, Store};
use crate::net::{Meter, damaged, header_of};
use crate::store::content::Content;

pub(super) fn connect<'a>(
    transfers: &'a Transfers,
    bucket: &'a str,
    prefix: &'a str,
    encryption: Option<&'a Encryption>,
) -> BoxFuture<'a, Result<Box<dyn Store>>> {
    Box::pin(async move {
        let mut s3 = S3::connect(transfers, bucket, prefix).await?;
        s3.encryption = encryption.map(headers::encryption).transpose()?.unwrap_or_default();
        Ok(Box::new(s3) as Box<dyn Store>)
    })
}

#[async_trait]
impl Store for S3 {
    async fn survey(&mut self, keys: &[String], _: bool) -> Result<()> {
        let keys = keys.iter().map(|key| self.locate(key)).collect::<Result<_>>()?;
        self.absent = listing::absent(&self.transfers, &mut self.bucket, keys).await?.into();
        Ok(())
    }

    async fn compare(&self, key: &str, content: &Content) -> Result<Comparison> {
        let key = self.locate(key)?;
        if self.known_absent(&key) {
            return Ok(Comparison::Absent);
        }
        self.transfers.retry(|| self.comparison(&key, content)).await
    }

    async fn read(&self, key: &str) -> Result<Option<SmallFile>> {
        let key = self.locate(key)?;
        if self.known_absent(&key) {
            return Ok(None);
        }
        let attempt = || async {
            let Some(object) = self.fetch(Method::GET, &key).await? else { return Ok(None) };
            let revision = header_of(&object, ETAG).context("the store gave no ETag")?.to_owned();
            let recorded = header_of(&object, headers::DIGEST).map(Digest::from_hex);
            let bytes = self.bucket.aws.http.read(object, LARGEST_SMALL_FILE).await?;
            match recorded {
                Some(Ok(digest)) if digest != Digest::of(&bytes) => Err(damaged(digest)),
                _ => Ok(Some(SmallFile { bytes, revision })),
            }
        };
        self.transfers.retry(attempt).await
    }

    async fn write(
        &self,
        key: &str,
        content: &Content,
        expect: Expect,
        meter: &Meter,
    ) -> Result<bool> {
        let key = self.locate(key)?;
        self.absent.lock().remove(&key);
        let [part] = content.parts[..] else {
            return multipart::upload(self, &key, content, &expect, meter).await;
        };
        let key = key.as_str();
        let send = |mut headers: HeaderMap| async move {
            headers.extend(headers::describe(key, content)?);
            headers.extend(self.encryption.clone());
            let operation = Operation::new(Method::PUT, key, &[]).with(headers, None);
            self.put(operation, &content.body, part, Some(content.digest), meter).await
        };
        let tried = AtomicBool::new(false);
        let attempt = || async {
            // Before a retry, check the object: the last attempt may have arrived, or the store may
            // have closed the connection before its refusal could be read.
            if tried.swap(true, Relaxed) {
                match self.comparison(key, content).await? {
                    Comparison::Same => return Ok(true),
                    Comparison::Different if expect == Expect::Nothing => return Ok(false),
                    _ => {}
                }
            }
            match self.conditionally(key, &expect, &send).await? {
                Ok(response) => Ok(headers::confirms(&response, part)),
                Err(refusal) if refusal.is_overtaken() => Ok(false),
                Err(refusal) => Err(self.refused_write(refusal)),
            }
        };
        self.transfers.retry(attempt).await.inspect(|_| meter.advance(content.size))
    }
}
