//! What Swift, Google Cloud Storage and Azure's blobs have in common. Each is a [`Service`].
//!
//! A large object is sent in parts, which are named after the content. So any machine can resume an
//! upload, and none mixes the parts of two files. The service checks each part against its MD5.

mod browse;
mod service;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, TryStreamExt, stream};
use kbake_common::digest::Digest;
use kbake_common::retry::Fault;
use kbake_common::transfers::Transfers;
use md5::Md5;

pub(super) use self::service::{Listed, Object, Piece, Service, Write};
use super::content::{Content, Part};
use super::{Comparison, Encryption, Expect, LARGEST_SMALL_FILE, SmallFile, Store, object};
use crate::net::rest::Refusal;
use crate::net::{Meter, damaged};

/// Swift's default limit on a manifest's parts. Two rounds of Google's `compose` can join as many.
const MOST_PARTS: usize = 1000;
/// Kept low, because a run that is killed loses the parts that it is sending.
const PARTS_AT_ONCE: usize = 8;

pub(super) struct RestStore<S> {
    pub(super) service: S,
    pub(super) prefix: String,
}

pub(super) fn connect<'a, S: Service + 'static>(
    transfers: &'a Transfers,
    bucket: &'a str,
    prefix: &'a str,
    _: Option<&'a Encryption>,
) -> BoxFuture<'a, Result<Box<dyn Store>>> {
    Box::pin(async move {
        let service = S::connect(transfers, bucket).await?;
        Ok(Box::new(RestStore { service, prefix: prefix.to_owned() }) as Box<dyn Store>)
    })
}

#[async_trait]
impl<S: Service> Store for RestStore<S> {
    async fn survey(&mut self, keys: &[String], _: bool) -> Result<()> {
        keys.iter().try_for_each(|key| object::locate(&self.prefix, key).map(drop))?;
        self.service.check(&self.prefix).await
    }

    async fn compare(&self, key: &str, content: &Content) -> Result<Comparison> {
        let (name, rest) = (object::locate(&self.prefix, key)?, self.service.rest());
        let Some(found) = self.service.head(&name).await? else { return Ok(Comparison::Absent) };
        if found.size != content.size {
            return Ok(Comparison::Different);
        }
        // Such an object is as good as absent, and writing it again sends the parts that it lacks.
        if found.digest == Some(content.digest)
            && !self.service.has_all_parts(&name, found.size).await?
        {
            return Ok(Comparison::Absent);
        }
        let download = self.service.download(&name, &found);
        let hash = || async {
            object::digest(rest.http.stream(rest.open(&download).await?, found.size)).await
        };
        let digest = match found.digest {
            Some(digest) => digest,
            None => rest.transfers.retry(hash).await?,
        };
        Ok(if digest == content.digest { Comparison::Same } else { Comparison::Different })
    }

    async fn read(&self, key: &str) -> Result<Option<SmallFile>> {
        let (name, rest) = (object::locate(&self.prefix, key)?, self.service.rest());
        loop {
            let Some(found) = self.service.head(&name).await? else { return Ok(None) };
            ensure!(
                found.size <= LARGEST_SMALL_FILE,
                "{name} is longer than {LARGEST_SMALL_FILE} bytes"
            );
            let download = self.service.download(&name, &found);
            let attempt = || async {
                let bytes = rest.attempt(&download).await?.body;
                match found.digest {
                    Some(digest) if digest != Digest::of(&bytes) => {
                        Err::<_, Fault>(damaged(digest))
                    }
                    _ => Ok(bytes),
                }
            };
            match rest.transfers.retry(attempt).await {
                Ok(bytes) => return Ok(Some(SmallFile { bytes, revision: found.revision })),
                // If another job has replaced the object between the two requests, start again.
                Err(error) => {
                    let is_stale = matches!(Refusal::status_of(&error), Some(404 | 412));
                    let present = self.service.head(&name).await?.map(|object| object.revision);
                    if !is_stale || present == Some(found.revision) {
                        return Err(error);
                    }
                }
            }
        }
    }

    async fn write(
        &self,
        key: &str,
        content: &Content,
        expect: Expect,
        meter: &Meter,
    ) -> Result<bool> {
        let write = Write { name: &object::locate(&self.prefix, key)?, content, expect, meter };
        let written = match content.parts.len() {
            1 => self.service.put(&write, &piece(content, &content.parts).await?).await,
            _ => self.write_in_parts(&write).await,
        };
        // A file that changed while it was sent is the real cause of a refusal, so report that first.
        content.body.ensure_unchanged()?;
        written
    }
}

impl<S: Service> RestStore<S> {
    async fn write_in_parts(&self, write: &Write<'_>) -> Result<bool> {
        let (content, stored) = (write.content, &self.service.stored_parts(write).await?);
        let groups = content.parts.chunks(content.parts.len().div_ceil(MOST_PARTS));
        let sends = Vec::from_iter(groups.map(|parts| self.send_part(write, parts, stored)));
        let at_once = PARTS_AT_ONCE.max(self.service.rest().transfers.jobs() / 4);
        let mut pieces: Vec<_> =
            stream::iter(sends).buffer_unordered(at_once).try_collect().await?;
        pieces.sort_by_key(|piece| piece.start);
        content.body.ensure_unchanged()?;
        self.service.join(write, &pieces, stored).await
    }

    /// Uploads `parts` as one piece, unless that is among those already `stored`.
    async fn send_part(
        &self,
        write: &Write<'_>,
        parts: &[Part],
        stored: &[Listed],
    ) -> Result<Piece> {
        let piece = piece(write.content, parts).await?;
        if stored.iter().any(|part| part.matches(&piece)) {
            write.meter.advance(piece.size);
        } else {
            self.service.put_part(write, &piece).await?;
        }
        Ok(piece)
    }
}

/// Combines consecutive `parts` of `content` into the piece that one request sends.
async fn piece(content: &Content, parts: &[Part]) -> Result<Piece> {
    let (start, size) = (parts[0].start, parts.iter().map(|part| part.size).sum());
    let id = format!("{}{start:016x}", Piece::id_prefix(content.digest));
    Ok(Piece { id, start, size, md5: content.hash::<Md5>(parts).await? })
}
