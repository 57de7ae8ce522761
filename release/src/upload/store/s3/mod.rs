//! S3, and the stores that speak its protocol.

mod bucket;
mod headers;
mod listing;
mod multipart;
mod session;

use std::collections::HashSet;
use std::io::{self, Write};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result};
use aws_types::sdk_config::RequestChecksumCalculation;
use kbake_common::digest::{Digest, Hashing};
use kbake_common::reject;
use kbake_common::retry::Fault;
use reqwest::header::{CONTENT_LENGTH, ETAG, HeaderMap};
use reqwest::{Method, Response, StatusCode};

use self::bucket::{Bucket, Operation};
use super::{Expect, LONGEST_NOTE, Note, Standing, Store};
use crate::aws::{Payload, Refusal};
use crate::net::{Link, Meter, Stream, damaged, header_of};
use crate::upload::content::{Body, Content, Part};

const LONGEST_KEY: usize = 1024;

pub(in crate::upload) struct S3 {
    link: Link,
    bucket: Bucket,
    prefix: String,
    /// Whether to send S3's checksum headers, which some other stores refuse.
    checksums: bool,
    /// Whether the store takes conditions on a write, as far as we know.
    conditions: AtomicBool,
    /// Keys that the survey did not find, which saves a request for each.
    absent: Mutex<HashSet<String>>,
}

impl S3 {
    pub(in crate::upload) async fn connect(
        link: &Link,
        bucket: &str,
        prefix: &str,
    ) -> Result<Self> {
        let bucket = Bucket::new(link, bucket).await?;
        let setting = bucket.aws.config().request_checksum_calculation();
        Ok(Self {
            link: link.clone(),
            bucket,
            prefix: prefix.to_owned(),
            checksums: setting != Some(RequestChecksumCalculation::WhenRequired),
            conditions: true.into(),
            absent: Mutex::default(),
        })
    }

    /// The key within the bucket.
    fn locate(&self, key: &str) -> Result<String> {
        let mut path = Vec::from_iter(self.prefix.split_terminator('/'));
        for segment in key.split('/') {
            if segment != ".." {
                path.push(segment);
            } else if path.pop().is_none() {
                reject!("{key} would be outside the bucket"; "take a ../ away");
            }
        }
        let path = path.join("/");
        if path.len() > LONGEST_KEY {
            reject!("{path} is longer than S3's {LONGEST_KEY} bytes"; "shorten the prefix or the name");
        }
        Ok(path)
    }

    fn known_absent(&self, key: &str) -> bool {
        self.absent.lock().expect("no holder panics").contains(key)
    }

    /// A GET or HEAD of an object that may not be there.
    async fn fetch(&self, method: Method, key: &str) -> Result<Option<Response>, Fault> {
        match self.bucket.send(Operation::new(method.clone(), key, &[])).await? {
            Ok(response) => Ok(Some(response)),
            Err(refusal) if refusal.status == StatusCode::NOT_FOUND => Ok(None),
            // Only a body can tell expired credentials from missing rights.
            Err(refusal)
                if method == Method::HEAD && matches!(refusal.status.as_u16(), 400 | 403) =>
            {
                Box::pin(self.fetch(Method::GET, key)).await
            }
            Err(refusal) => Err(refusal.into_fault("s3:GetObject")),
        }
    }

    async fn standing(&self, key: &str, content: &Content) -> Result<Standing, Fault> {
        let Some(head) = self.fetch(Method::HEAD, key).await? else { return Ok(Standing::Absent) };
        if header_of(&head, CONTENT_LENGTH).is_some_and(|size| size.parse() != Ok(content.size)) {
            return Ok(Standing::Different);
        }
        let digest = match header_of(&head, headers::DIGEST).map(Digest::from_hex) {
            Some(Ok(digest)) => digest,
            // Another tool wrote it, so only its bytes can tell.
            _ => {
                let Some(object) = self.fetch(Method::GET, key).await? else {
                    return Ok(Standing::Absent);
                };
                let mut stream = self.bucket.aws.http().stream(object, content.size);
                let mut hasher = Hashing::new(io::sink());
                while let Some(chunk) = stream.next().await? {
                    hasher.write_all(&chunk)?;
                }
                hasher.digest()
            }
        };
        Ok(if digest == content.digest { Standing::Same } else { Standing::Different })
    }

    /// Makes one attempt to PUT a part, or the only one. The store checks it against its checksum,
    /// and against `digest` if that is given.
    async fn put(
        &self,
        mut operation: Operation<'_>,
        body: &Body,
        part: Part,
        digest: Option<Digest>,
        meter: &Meter,
    ) -> Result<Result<Response, Refusal>, Fault> {
        let tally = meter.tally();
        let open = || match body {
            Body::Bytes(bytes) => Stream::of(bytes.clone()),
            Body::File(file, _) => {
                Stream::of_file(file.clone(), part.start, part.size).counted(&tally)
            }
        };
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

    /// Sends the request that gives an object its name, on condition that the key is as expected.
    async fn guarded(
        &self,
        expect: &Expect,
        send: impl AsyncFn(HeaderMap) -> Result<Result<Response, Refusal>, Fault>,
    ) -> Result<Option<Response>, Fault> {
        let mut reply = None;
        if self.conditions.load(Relaxed) {
            reply = Some(send(headers::condition(expect)?).await?);
        }
        let reply = match reply {
            Some(Err(refusal)) if refusal.status == StatusCode::NOT_IMPLEMENTED => {
                let reply = send(HeaderMap::new()).await?;
                if reply.is_ok() && self.conditions.swap(false, Relaxed) {
                    let warning = "this store takes no conditional writes: run one job at a time";
                    self.link.progress().warn(warning);
                }
                reply
            }
            Some(reply) => reply,
            None => send(HeaderMap::new()).await?,
        };
        match reply {
            Ok(response) => Ok(Some(response)),
            Err(refusal) if refusal.is_overtaken() => Ok(None),
            Err(refusal) => Err(refusal.into_fault("s3:PutObject")),
        }
    }
}

impl Store for S3 {
    async fn survey(&mut self, keys: &[String], _: bool) -> Result<()> {
        let keys = keys.iter().map(|key| self.locate(key)).collect::<Result<_>>()?;
        self.absent = listing::absent(&self.link, &mut self.bucket, keys).await?.into();
        Ok(())
    }

    async fn compare(&self, key: &str, content: &Content) -> Result<Standing> {
        let key = self.locate(key)?;
        if self.known_absent(&key) {
            return Ok(Standing::Absent);
        }
        self.link.retry(|| self.standing(&key, content)).await
    }

    async fn read(&self, key: &str) -> Result<Option<Note>> {
        let key = self.locate(key)?;
        if self.known_absent(&key) {
            return Ok(None);
        }
        let attempt = || async {
            let Some(object) = self.fetch(Method::GET, &key).await? else { return Ok(None) };
            let revision = header_of(&object, ETAG).context("the store gave no ETag")?.to_owned();
            let recorded = header_of(&object, headers::DIGEST).map(Digest::from_hex);
            let bytes = self.bucket.aws.http().read(object, LONGEST_NOTE).await?;
            match recorded {
                Some(Ok(digest)) if digest != Digest::of(&bytes) => Err(damaged(digest)),
                _ => Ok(Some(Note { bytes, revision })),
            }
        };
        self.link.retry(attempt).await
    }

    async fn write(
        &self,
        key: &str,
        content: &Content,
        expect: Expect,
        meter: &Meter,
    ) -> Result<bool> {
        let key = self.locate(key)?;
        self.absent.lock().expect("no holder panics").remove(&key);
        let [part] = content.parts[..] else {
            return multipart::upload(self, &key, content, &expect, meter).await;
        };
        let send = async |mut headers: HeaderMap| {
            headers.extend(headers::describe(&key, content)?);
            let operation = Operation::new(Method::PUT, &key, &[]).with(headers, None);
            self.put(operation, &content.body, part, Some(content.digest), meter).await
        };
        let tried = AtomicBool::new(false);
        let attempt = || async {
            // A store that refuses a body midway may hang up before we have read why. So ask:
            // the last attempt may have arrived, or the credentials may have expired.
            if tried.swap(true, Relaxed) {
                match self.standing(&key, content).await? {
                    Standing::Same => return Ok(true),
                    Standing::Different if expect == Expect::Nothing => return Ok(false),
                    _ => {}
                }
            }
            let response = self.guarded(&expect, &send).await?;
            Ok(response.is_some_and(|response| headers::confirms(&response, part)))
        };
        self.link.retry(attempt).await.inspect(|_| meter.advance(content.size))
    }
}
