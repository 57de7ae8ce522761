//! Uploads in parts, which any machine can resume.
//!
//! S3 does not show what an unfinished upload was begun for. So each gets a stamp: a part that
//! names the content, under the last part number, and is left out of the finished object. An
//! upload with the right stamp is for this very content, and its parts need not be sent again.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use kbake_common::retry::Fault;
use md5::{Digest as _, Md5};
use reqwest::header::ETAG;
use reqwest::{Method, StatusCode};
use serde::{Deserialize, Serialize};

use super::bucket::Operation;
use super::{S3, headers};
use crate::aws::{Payload, Refusal};
use crate::net::{Meter, header_of};
use crate::upload::content::{Body, Content, MOST_PARTS, Part};
use crate::upload::store::Expect;

const STAMP_NUMBER: u64 = MOST_PARTS + 1;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Begun {
    key: String,
    upload_id: String,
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

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct StoredPart {
    part_number: u64,
    e_tag: String,
    #[serde(rename = "ChecksumSHA256", skip_serializing_if = "Option::is_none")]
    checksum: Option<String>,
    #[serde(skip_serializing)]
    size: u64,
}

#[derive(Serialize)]
#[serde(rename = "CompleteMultipartUpload")]
struct Completion<'a> {
    #[serde(rename = "@xmlns")]
    namespace: &'a str,
    #[serde(rename = "Part")]
    parts: &'a [StoredPart],
}

/// An upload that has been begun.
struct Session<'a> {
    s3: &'a S3,
    key: &'a str,
    id: String,
}

type Parts = BTreeMap<u64, StoredPart>;

/// Sends the parts that the store lacks, and completes the upload if `key` is as expected.
pub(super) async fn upload(
    s3: &S3,
    key: &str,
    content: &Content,
    expect: &Expect,
    meter: &Meter,
) -> Result<()> {
    let stamp = stamp(content, s3.checksums);
    let (session, mut stored) = match resume(s3, key, &stamp).await? {
        Some(resumed) => resumed,
        None => (begin(s3, key, content, &stamp).await?, Parts::new()),
    };

    let parts = stream::iter((1..).zip(content.parts.iter())).map(|(number, &part)| {
        let (kept, session) = (stored.remove(&number).filter(|it| it.size == part.size), &session);
        async move {
            let stored = match kept {
                Some(kept) => session.receipt(number, kept.e_tag, part),
                None => session.put(number, &content.body, part, meter).await?,
            };
            meter.advance(part.size);
            anyhow::Ok(stored)
        }
    });
    let parts = parts.buffer_unordered(s3.link.jobs()).try_collect::<Vec<_>>().await;
    let mut parts = match parts {
        // Another job with the same file may have completed the upload that we shared.
        Err(_) if session.is_gone().await => return Ok(()),
        parts => parts?,
    };
    parts.sort_by_key(|part| part.part_number);
    session.complete(&parts, expect).await
}

/// Has one length for all content, by which another's stamp is known for a stamp.
fn stamp(content: &Content, checksums: bool) -> String {
    let (part_size, checksums) = (content.parts[0].size, u8::from(checksums));
    format!("kbake upload 1 {} {part_size:020} {checksums}", content.digest)
}

/// Finds the upload with our `stamp`, and drops those that were for the file as it used to be.
async fn resume<'a>(s3: &'a S3, key: &'a str, stamp: &str) -> Result<Option<(Session<'a>, Parts)>> {
    let query = [("uploads", ""), ("prefix", key)];
    let list = || async {
        match s3.bucket.send(Operation::new(Method::GET, "", &query)).await? {
            Ok(response) => Ok(s3.bucket.parse::<BegunList>(response).await?.uploads),
            Err(refusal) => Err(refusal.into_fault("s3:ListBucketMultipartUploads")),
        }
    };
    let checksum = headers::checksum(kbake_common::digest::Digest::of(stamp));
    let e_tag = hex::encode(Md5::digest(stamp));
    let mut resumed = None;
    for begun in s3.link.retry(list).await?.into_iter().filter(|begun| begun.key == key) {
        let session = Session { s3, key, id: begun.upload_id };
        let parts = session.parts().await?;
        let Some(found) = parts.get(&STAMP_NUMBER).filter(|it| it.size == stamp.len() as u64)
        else {
            continue;
        };
        // Under KMS encryption an ETag is no MD5, and some stores keep no checksum.
        if found.checksum.as_ref() == Some(&checksum) || found.e_tag.trim_matches('"') == e_tag {
            s3.link.progress().detail(&format!("{key}: {} parts are there", parts.len() - 1));
            resumed.get_or_insert((session, parts));
        } else {
            s3.link.progress().info(&format!("{key} has changed since its upload began"));
            session.abort().await;
        }
    }
    Ok(resumed)
}

async fn begin<'a>(
    s3: &'a S3,
    key: &'a str,
    content: &Content,
    stamp: &str,
) -> Result<Session<'a>> {
    let mut headers = headers::describe(key, content)?;
    if s3.checksums {
        headers.insert("x-amz-checksum-algorithm", "SHA256".parse()?);
    }
    let attempt = || async {
        let operation = Operation::new(Method::POST, key, &[("uploads", "")]);
        let reply = s3.bucket.send(operation.with(headers.clone(), Some(Payload::of("")))).await?;
        let response = reply.map_err(|refusal| refusal.into_fault("s3:PutObject"))?;
        s3.bucket.parse::<Begun>(response).await
    };
    let session = Session { s3, key, id: s3.link.retry(attempt).await?.upload_id };
    let stamp = Content::of_bytes(stamp.to_owned());
    session.put(STAMP_NUMBER, &stamp.body, stamp.parts[0], &Meter::silent()).await?;
    Ok(session)
}

impl Session<'_> {
    /// The parts that have arrived: none, if the upload has ended meanwhile.
    async fn parts(&self) -> Result<Parts> {
        let mut parts = Parts::new();
        loop {
            let after = parts.keys().last().unwrap_or(&0).to_string();
            let Some(page) = self.s3.link.retry(|| self.page(&after)).await? else {
                return Ok(Parts::new());
            };
            let known = parts.len();
            parts.extend(page.parts.into_iter().map(|part| (part.part_number, part)));
            if !page.is_truncated || parts.len() == known {
                return Ok(parts);
            }
        }
    }

    async fn page(&self, after: &str) -> Result<Option<PartList>, Fault> {
        let query = [("uploadId", &*self.id), ("part-number-marker", after)];
        match self.s3.bucket.send(Operation::new(Method::GET, self.key, &query)).await? {
            Ok(response) => Ok(Some(self.s3.bucket.parse(response).await?)),
            Err(refusal) if refusal.status == StatusCode::NOT_FOUND => Ok(None),
            Err(refusal) => Err(refusal.into_fault("s3:ListMultipartUploadParts")),
        }
    }

    async fn is_gone(&self) -> bool {
        matches!(self.page("0").await, Ok(None))
    }

    async fn put(&self, number: u64, body: &Body, part: Part, meter: &Meter) -> Result<StoredPart> {
        let query = [("partNumber", &*number.to_string()), ("uploadId", &self.id)];
        let attempt = || async {
            let operation = Operation::new(Method::PUT, self.key, &query);
            let reply = self.s3.put(operation, body, part, meter).await?;
            let response = reply.map_err(|refusal| refusal.into_fault("s3:PutObject"))?;
            Ok(header_of(&response, ETAG).context("the store gave no ETag")?.to_owned())
        };
        Ok(self.receipt(number, self.s3.link.retry(attempt).await?, part))
    }

    /// The checksum is ours and not the store's, so that completing compares the two.
    fn receipt(&self, part_number: u64, e_tag: String, part: Part) -> StoredPart {
        let checksum = self.s3.checksums.then(|| headers::checksum(part.digest));
        StoredPart { part_number, e_tag, checksum, size: part.size }
    }

    async fn complete(&self, parts: &[StoredPart], expect: &Expect) -> Result<()> {
        let namespace = "http://s3.amazonaws.com/doc/2006-03-01/";
        let list = quick_xml::se::to_string(&Completion { namespace, parts })?;
        let query = [("uploadId", &*self.id)];
        let send = async |headers| {
            let operation = Operation::new(Method::POST, self.key, &query);
            self.s3.bucket.send(operation.with(headers, Some(Payload::of(list.clone())))).await
        };
        let attempt = || async {
            let Some(response) = self.s3.guarded(expect, &send).await? else { return Ok(false) };
            match Refusal::in_body(&self.s3.bucket.aws.read(response).await?) {
                Some(refusal) => Err(refusal.into_fault("s3:PutObject")),
                None => Ok(true),
            }
        };
        if !self.s3.link.retry(attempt).await? {
            self.abort().await;
        }
        Ok(())
    }

    /// Frees the parts, which are paid for. Failing to is no reason to stop the upload.
    async fn abort(&self) {
        let query = [("uploadId", &*self.id)];
        let attempt = || async {
            match self.s3.bucket.send(Operation::new(Method::DELETE, self.key, &query)).await? {
                Err(refusal) if refusal.status != StatusCode::NOT_FOUND => {
                    Err(refusal.into_fault("s3:AbortMultipartUpload"))
                }
                _ => Ok(()),
            }
        };
        if let Err(error) = self.s3.link.retry(attempt).await {
            let warning = format!("an unfinished upload of {} stays behind: {error:#}", self.key);
            self.s3.link.progress().warn(&warning);
        }
    }
}
