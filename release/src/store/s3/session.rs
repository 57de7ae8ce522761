//! The calls of S3's multipart API, each with its retries.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use kbake_common::digest::Digest;
use kbake_common::retry::Fault;
use reqwest::Method;
use reqwest::header::ETAG;
use serde::{Deserialize, Serialize};

use super::bucket::{Operation, unless_absent};
use super::client::S3;
use super::headers;
use crate::auth::aws::{Payload, Refusal};
use crate::net::{Meter, header_of};
use crate::store::Expect;
use crate::store::content::{Body, Content, Part};

/// A multipart upload in progress.
pub(super) struct Session<'a> {
    s3: &'a S3,
    pub(super) key: String,
    id: String,
    /// When it was begun, if a listing has said so.
    pub(super) initiated: Option<String>,
}

/// An upload's parts by their numbers, which start at 1.
pub(super) type Parts = BTreeMap<usize, StoredPart>;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct StoredPart {
    pub(super) part_number: usize,
    pub(super) e_tag: String,
    #[serde(rename = "ChecksumCRC32", skip_serializing_if = "Option::is_none")]
    pub(super) checksum: Option<String>,
    #[serde(skip_serializing)]
    pub(super) size: u64,
    #[serde(skip_serializing)]
    pub(super) last_modified: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Begun {
    key: String,
    upload_id: String,
    initiated: Option<String>,
}

#[derive(Deserialize)]
struct BegunList {
    #[serde(default, rename = "Upload")]
    uploads: Vec<Begun>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct PartList {
    #[serde(default, rename = "Part")]
    parts: Vec<StoredPart>,
    #[serde(default)]
    is_truncated: bool,
}

#[derive(Serialize)]
#[serde(rename = "CompleteMultipartUpload")]
struct Completion<'a> {
    #[serde(rename = "@xmlns")]
    namespace: &'a str,
    #[serde(rename = "Part")]
    parts: &'a [StoredPart],
}

#[derive(Default, Deserialize)]
struct Completed {
    #[serde(rename = "ChecksumCRC32")]
    checksum: Option<String>,
}

impl<'a> Session<'a> {
    pub(super) async fn begin(s3: &'a S3, key: &str, content: &Content) -> Result<Self> {
        let mut headers = headers::describe(key, content)?;
        headers.extend(s3.encryption.clone());
        if s3.checksums {
            headers.insert("x-amz-checksum-algorithm", "CRC32".parse()?);
        }
        let attempt = || async {
            let operation = Operation::new(Method::POST, key, &[("uploads", "")]);
            let reply =
                s3.bucket.send(operation.with(headers.clone(), Some(Payload::of("")))).await?;
            let response = reply.map_err(|refusal| s3.refused_write(refusal))?;
            s3.bucket.parse::<Begun>(response).await
        };
        let id = s3.transfers.retry(attempt).await?.upload_id;
        Ok(Self { s3, key: key.to_owned(), id, initiated: None })
    }

    /// The uploads that were begun and have not ended, and whose keys start with `prefix`.
    pub(super) async fn unfinished(s3: &'a S3, prefix: &str) -> Result<Vec<Self>> {
        let query = [("uploads", ""), ("prefix", prefix)];
        let attempt = || async {
            match s3.bucket.send(Operation::new(Method::GET, "", &query)).await? {
                Ok(response) => s3.bucket.parse::<BegunList>(response).await,
                Err(refusal) => Err(refusal.into_fault("s3:ListBucketMultipartUploads")),
            }
        };
        let mut uploads = s3.transfers.retry(attempt).await?.uploads;
        // The caller may abort these, so it must not depend on the store's own filter.
        uploads.retain(|upload| upload.key.starts_with(prefix));
        let open = |Begun { key, upload_id: id, initiated }| Self { s3, key, id, initiated };
        Ok(uploads.into_iter().map(open).collect())
    }

    /// The parts that have arrived: none, if the upload has ended meanwhile.
    pub(super) async fn parts(&self) -> Result<Parts> {
        let mut parts = Parts::new();
        loop {
            let after = parts.keys().last().unwrap_or(&0).to_string();
            let Some(page) = self.s3.transfers.retry(|| self.page(&after)).await? else {
                return Ok(Parts::new());
            };
            let known = parts.len();
            for mut part in page.parts {
                part.checksum.take_if(|checksum| checksum.is_empty());
                parts.insert(part.part_number, part);
            }
            if !page.is_truncated || parts.len() == known {
                return Ok(parts);
            }
        }
    }

    /// Lists the parts after the number `after`, which must not be the last: that crashes MinIO.
    async fn page(&self, after: &str) -> Result<Option<PartList>, Fault> {
        let query = [("uploadId", &*self.id), ("part-number-marker", after)];
        let reply = self.s3.bucket.send(Operation::new(Method::GET, &self.key, &query)).await?;
        match unless_absent(reply, "s3:ListMultipartUploadParts")? {
            Some(response) => Ok(Some(self.s3.bucket.parse(response).await?)),
            None => Ok(None),
        }
    }

    pub(super) async fn is_gone(&self) -> bool {
        matches!(self.page("0").await, Ok(None))
    }

    /// Sends a part. The result has a checksum if the store has confirmed it.
    pub(super) async fn put(
        &self,
        part_number: usize,
        body: &Body,
        part: Part,
        digest: Option<Digest>,
        meter: &Meter,
    ) -> Result<StoredPart> {
        let query = [("partNumber", &*part_number.to_string()), ("uploadId", &self.id)];
        let tried = AtomicBool::new(false);
        let attempt = || async {
            // The store may have refused the last attempt and closed the connection before its reply
            // was read. A request with no body gets that refusal reliably.
            if tried.swap(true, Relaxed) {
                self.page("0").await?.context("the upload has been ended")?;
            }
            let operation = Operation::new(Method::PUT, &self.key, &query);
            let reply = self.s3.put(operation, body, part, digest, meter).await?;
            reply.map_err(|refusal| refusal.into_fault("s3:PutObject"))
        };
        let response = self.s3.transfers.retry(attempt).await?;
        let e_tag = header_of(&response, ETAG).context("the store gave no ETag")?.to_owned();
        let checksum = headers::confirms(&response, part).then(|| headers::checksum(part));
        Ok(StoredPart { part_number, e_tag, checksum, size: part.size, last_modified: None })
    }

    /// Joins `parts` into the object if the key is as expected, and otherwise drops them.
    ///
    /// Returns the checksum of the object that it made, if the store gives one.
    pub(super) async fn complete(
        &self,
        parts: &[StoredPart],
        expect: &Expect,
    ) -> Result<Option<String>> {
        let namespace = "http://s3.amazonaws.com/doc/2006-03-01/";
        let list = quick_xml::se::to_string(&Completion { namespace, parts })?;
        let query = [("uploadId", &*self.id)];
        let (query, list) = (&query, &list);
        let send = |headers| async move {
            let operation = Operation::new(Method::POST, &self.key, query);
            self.s3.bucket.send(operation.with(headers, Some(Payload::of(list.clone())))).await
        };
        let attempt = || async {
            let reply = match self.s3.conditionally(&self.key, expect, &send).await? {
                Ok(response) => {
                    let body = self.s3.bucket.aws.read(response).await?;
                    Refusal::in_body(&body).map_or(Ok(body), Err)
                }
                Err(refusal) => Err(refusal),
            };
            match reply {
                Ok(body) => Ok(Some(quick_xml::de::from_reader(&body[..]).unwrap_or_default())),
                // After a conflict, S3 never completes this upload, so a retry cannot help.
                Err(refusal) if refusal.is_overtaken() || refusal.is_conflict() => Ok(None),
                Err(refusal) => Err(refusal.into_fault("s3:PutObject")),
            }
        };
        let Some(Completed { checksum }) = self.s3.transfers.retry(attempt).await? else {
            self.abort().await;
            return Ok(None);
        };
        Ok(checksum)
    }

    /// Deletes the uploaded parts, which S3 bills for. A failure only gets a warning.
    pub(super) async fn abort(&self) {
        let query = [("uploadId", &*self.id)];
        let attempt = || async {
            let operation = Operation::new(Method::DELETE, &self.key, &query);
            unless_absent(self.s3.bucket.send(operation).await?, "s3:AbortMultipartUpload")
                .map(drop)
        };
        if let Err(error) = self.s3.transfers.retry(attempt).await {
            let warning = format!("an unfinished upload of {} stays behind: {error:#}", self.key);
            self.s3.transfers.progress().warn(&warning);
        }
    }
}
