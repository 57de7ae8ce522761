//! One bucket and prefix, and the single requests that read and write an object there.

use std::collections::HashSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use aws_types::sdk_config::RequestChecksumCalculation;
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::retry::Fault;
use kbake_common::transfers::Transfers;
use parking_lot::Mutex;
use reqwest::header::{CONTENT_LENGTH, ETAG, HeaderMap};
use reqwest::{Method, Response, StatusCode};

use super::bucket::{Bucket, Operation, unless_absent};
use super::headers;
use crate::auth::aws::{Payload, Refusal};
use crate::net::{Meter, header_of};
use crate::setting_names::SSE;
use crate::store::content::{Body, Content, Part};
use crate::store::{Comparison, Expect, object};

pub(super) struct S3 {
    pub(super) transfers: Transfers,
    pub(super) bucket: Bucket,
    prefix: String,
    /// Whether to send S3's checksum headers, which some other stores refuse.
    pub(super) checksums: bool,
    /// The headers that ask for each new object to be encrypted, if the user wants that.
    pub(super) encryption: HeaderMap,
    /// Whether the store takes conditions on a write, which is assumed until it refuses one.
    conditions: AtomicBool,
    /// The keys that the first listing did not find, which need no request of their own.
    pub(super) absent: Mutex<HashSet<String>>,
}

impl S3 {
    pub(super) async fn connect(transfers: &Transfers, bucket: &str, prefix: &str) -> Result<Self> {
        let bucket = Bucket::new(transfers, bucket).await?;
        let setting = bucket.aws.config.request_checksum_calculation();
        Ok(Self {
            transfers: transfers.clone(),
            bucket,
            prefix: prefix.to_owned(),
            checksums: setting != Some(RequestChecksumCalculation::WhenRequired),
            encryption: HeaderMap::new(),
            conditions: true.into(),
            absent: Mutex::default(),
        })
    }

    /// The key within the bucket.
    pub(super) fn locate(&self, key: &str) -> Result<String> {
        object::locate(&self.prefix, key)
    }

    pub(super) fn known_absent(&self, key: &str) -> bool {
        self.absent.lock().contains(key)
    }

    /// Explains the refusal to create an object. S3 does not say which part of a policy denied it.
    pub(super) fn refused_write(&self, refusal: Refusal) -> Fault {
        let may_want_header = refusal.code == "AccessDenied" && self.encryption.is_empty();
        let fault = refusal.into_fault("s3:PutObject");
        if !may_want_header {
            return fault;
        }
        fault.map(|error| {
            error.hint(format!("if the bucket's policy demands encryption, ask for it with {SSE}"))
        })
    }

    /// A GET or HEAD of an object that may not be there.
    pub(super) async fn fetch(&self, method: Method, key: &str) -> Result<Option<Response>, Fault> {
        match self.bucket.send(Operation::new(method.clone(), key, &[])).await? {
            // A reply to HEAD has no body to tell expired credentials from missing permissions.
            Err(refusal)
                if method == Method::HEAD && matches!(refusal.status.as_u16(), 400 | 403) =>
            {
                Box::pin(self.fetch(Method::GET, key)).await
            }
            reply => unless_absent(reply, "s3:GetObject"),
        }
    }

    pub(super) async fn comparison(
        &self,
        key: &str,
        content: &Content,
    ) -> Result<Comparison, Fault> {
        let Some(head) = self.fetch(Method::HEAD, key).await? else {
            return Ok(Comparison::Absent);
        };
        if header_of(&head, CONTENT_LENGTH).is_some_and(|size| size.parse() != Ok(content.size)) {
            return Ok(Comparison::Different);
        }
        let digest = match header_of(&head, headers::DIGEST).map(Digest::from_hex) {
            Some(Ok(digest)) => digest,
            // Another tool wrote the object without a digest, so download and hash it.
            _ => {
                let Some(object) = self.fetch(Method::GET, key).await? else {
                    return Ok(Comparison::Absent);
                };
                object::digest(self.bucket.aws.http.stream(object, content.size)).await?
            }
        };
        Ok(if digest == content.digest { Comparison::Same } else { Comparison::Different })
    }

    /// Makes one attempt to PUT a part, or the only one. The store checks it against its checksum,
    /// and against `digest` if that is given.
    pub(super) async fn put(
        &self,
        mut operation: Operation<'_>,
        body: &Body,
        part: Part,
        digest: Option<Digest>,
        meter: &Meter,
    ) -> Result<Result<Response, Refusal>, Fault> {
        let tally = meter.tally();
        let open = || body.stream(part.start, part.size).counted(&tally);
        if self.checksums {
            operation.headers.insert(headers::CHECKSUM, headers::checksum(part).parse()?);
        }
        let payload = Some(Payload { digest, open: Box::new(open) });
        let reply = self.bucket.send(Operation { payload, ..operation }).await;
        if !matches!(reply, Ok(Ok(_))) {
            body.ensure_unchanged()?;
        }
        reply
    }

    /// Sends the request that creates the object, on condition that `key` is as expected.
    pub(super) async fn conditionally<F>(
        &self,
        key: &str,
        expect: &Expect,
        send: impl Fn(HeaderMap) -> F,
    ) -> Result<Result<Response, Refusal>, Fault>
    where
        F: Future<Output = Result<Result<Response, Refusal>, Fault>>,
    {
        if !self.conditions.load(Relaxed) {
            return send(HeaderMap::new()).await;
        }
        let reply = send(headers::condition(expect)?).await?;
        match (reply.as_ref().map_err(|refusal| refusal.status), expect) {
            (Err(StatusCode::NOT_IMPLEMENTED), _) => {
                let reply = send(HeaderMap::new()).await?;
                if reply.is_ok() && self.conditions.swap(false, Relaxed) {
                    let warning = "this store takes no conditional writes: run one job at a time";
                    self.transfers.progress().warn(warning);
                }
                Ok(reply)
            }
            // Ceph keeps an ETag without quotes and compares it literally, so try again without them.
            (Err(StatusCode::PRECONDITION_FAILED), Expect::Revision(tag)) => {
                let head = self.fetch(Method::HEAD, key).await?;
                if head.is_none_or(|head| header_of(&head, ETAG) != Some(tag)) {
                    return Ok(reply);
                }
                send(headers::condition(&Expect::Revision(tag.trim_matches('"').into()))?).await
            }
            _ => Ok(reply),
        }
    }
}
