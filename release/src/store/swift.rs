//! OpenStack's Swift. A large object is a manifest of its parts, which stay in the container.

use std::convert::identity;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use futures_util::future::try_join_all;
use jiff::Timestamp;
use kbake_common::digest::Digest;
use kbake_common::fail;
use kbake_common::transfers::Transfers;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::Expect;
use super::rest::{Object, Piece, Service, StoredPart, Write};
use crate::auth::openstack::{self, Session};
use crate::net::quote;
use crate::net::rest::{Call, Rest, Tolerate, below};
use crate::random;
use crate::wait::until;

const DIGEST: &str = "x-object-meta-sha256";
/// A job holds a lock for two requests. One that is held for this long was left by a kill.
const LOCK_PATIENCE: Duration = Duration::from_mins(1);

pub(super) struct Container {
    rest: Rest,
    name: String,
    url: Url,
}

#[derive(Deserialize)]
struct Listed {
    name: String,
    bytes: u64,
    hash: String,
    /// In UTC, which it does not say.
    last_modified: String,
}

#[async_trait]
impl Service for Container {
    async fn connect(transfers: &Transfers, name: &str) -> Result<Self> {
        let session = Session::new(transfers, None)?;
        let url = session.url(openstack::Service::ObjectStore, &[name]).await?;
        Ok(Self { rest: session.rest, name: name.to_owned(), url })
    }

    fn rest(&self) -> &Rest {
        &self.rest
    }

    async fn check(&self, _: &str) -> Result<()> {
        if self
            .rest
            .send(Call::new(Method::HEAD, self.url.clone()))
            .await
            .tolerate(&[404])?
            .is_none()
        {
            fail!("there is no such container"; "make it with `openstack container create {}`", self.name);
        }
        Ok(())
    }

    async fn head(&self, name: &str) -> Result<Option<Object>> {
        let call = Call::new(Method::HEAD, self.object(name)).header("x-newest", true);
        let Some(reply) = self.rest.send(call).await.tolerate(&[404])? else { return Ok(None) };
        Ok(Some(Object {
            size: reply.header("content-length").context("Swift gave no length")?.parse()?,
            digest: reply.header(DIGEST).and_then(|hex| Digest::from_hex(hex).ok()),
            revision: reply.header("etag").context("Swift gave no ETag")?.to_owned(),
        }))
    }

    fn download(&self, name: &str, object: &Object) -> Call {
        Call::get(self.object(name)).header("x-newest", true).header("if-match", &object.revision)
    }

    async fn put(&self, write: &Write<'_>, piece: &Piece) -> Result<bool> {
        let call = self.create(write).header("etag", hex::encode(&piece.md5));
        let replaced = self.about_to_be_replaced(write).await?;
        let send = async {
            Ok(self.rest.send(write.carry(call, piece, identity)).await.tolerate(&[412])?.is_some())
        };
        let is_written = self.if_unchanged(write, send).await?;
        if replaced.is_some() {
            self.sweep(write, &self.stored_parts(write).await?, replaced).await?;
        }
        Ok(is_written)
    }

    async fn stored_parts(&self, write: &Write<'_>) -> Result<Vec<StoredPart>> {
        let (prefix, mut all) = (write.part_name(""), Vec::<Listed>::new());
        loop {
            let call = Call::get(self.url.clone()).query("format", "json").query("prefix", &prefix);
            let reply =
                self.rest.send(call.query_if("marker", all.last().map(|it| &*it.name))).await?;
            // Some answer an empty listing with no body at all.
            let page: Vec<Listed> =
                if reply.body.is_empty() { Vec::new() } else { reply.json()? };
            if page.is_empty() {
                break;
            }
            all.extend(page);
        }
        let part = |listed: Listed| StoredPart {
            id: listed.name.strip_prefix(&prefix).unwrap_or_default().to_owned(),
            size: listed.bytes,
            md5: hex::decode(listed.hash).ok(),
            written: format!("{}Z", listed.last_modified.trim_end_matches('Z'))
                .parse::<Timestamp>()
                .ok(),
        };
        Ok(all.into_iter().map(part).collect())
    }

    async fn put_part(&self, write: &Write<'_>, piece: &Piece) -> Result<()> {
        let call = Call::put(self.object(&write.part_name(&piece.id)));
        let call = write.carry(call.header("etag", hex::encode(&piece.md5)), piece, identity);
        self.rest.send(call).await.map(drop)
    }

    async fn join(
        &self,
        write: &Write<'_>,
        pieces: &[Piece],
        before: &[StoredPart],
    ) -> Result<bool> {
        let replaced = self.about_to_be_replaced(write).await?;
        let is_written = self.if_unchanged(write, self.put_manifest(write, pieces)).await?;
        self.sweep(write, before, replaced).await?;
        Ok(is_written)
    }
}

impl Container {
    fn object(&self, name: &str) -> Url {
        below(&self.url, name.split('/'))
    }

    /// The call that gives the object its name, without its body.
    fn create(&self, write: &Write<'_>) -> Call {
        Call::put(self.object(write.name))
            .header("content-type", write.content_type())
            .header(DIGEST, write.content.digest.hex())
            .header_if("cache-control", write.cache_control())
            .header_if("if-none-match", (write.expect == Expect::Nothing).then_some("*"))
    }

    async fn put_manifest(&self, write: &Write<'_>, pieces: &[Piece]) -> Result<bool> {
        let segment = |piece: &Piece| {
            let path = format!("/{}/{}", self.name, write.part_name(&piece.id));
            json!({ "path": path, "etag": hex::encode(&piece.md5), "size_bytes": piece.size })
        };
        // Swift looks at every part first. The heartbeat keeps a proxy from hanging up meanwhile.
        let call = self.create(write).query("multipart-manifest", "put").query("heartbeat", "on");
        let call = call.header("accept", "application/json");
        let manifest = Value::from_iter(pieces.iter().map(segment)).to_string();
        let Some(reply) = self.rest.send(call.bytes(manifest)).await.tolerate(&[412])? else {
            return Ok(false);
        };
        // Ceph's gateway has no heartbeat, and gives its verdict as the status.
        if reply.status != 202 {
            return Ok(true);
        }
        let verdict: Value = reply.json()?;
        match verdict["Response Status"].as_str().unwrap_or_default() {
            status if status.starts_with('2') => Ok(true),
            status if status.starts_with("412") => Ok(false),
            _ => bail!("Swift refused to join the parts: {}", quote(&verdict.to_string(), None)),
        }
    }

    /// Swift ignores `If-Match` on a write. So kbake's jobs take turns, by a lock that only one can
    /// create, and each looks once more before it writes.
    async fn if_unchanged(
        &self,
        write: &Write<'_>,
        send: impl Future<Output = Result<bool>>,
    ) -> Result<bool> {
        let Expect::Revision(expected) = &write.expect else { return send.await };
        let lock = format!("{}.kbake-lock", write.name);
        let holder = Digest::of(random::hex()?);
        let claim = || Call::put(self.object(&lock)).header(DIGEST, holder.hex());
        let take = || async {
            let is_new = self
                .rest
                .send(claim().header("if-none-match", "*"))
                .await
                .tolerate(&[412])?
                .is_some();
            // It may be ours all the same, by a request whose reply was lost.
            let is_ours =
                is_new || self.head(&lock).await?.is_some_and(|it| it.digest == Some(holder));
            Ok(is_ours.then_some(()))
        };
        if until(LOCK_PATIENCE, take).await?.is_none() {
            self.rest
                .transfers
                .progress()
                .warn(&format!("taking over {lock}, which a killed job has left"));
            self.rest.send(claim()).await?;
        }
        let guarded = async {
            let is_unchanged =
                self.head(write.name).await?.is_some_and(|it| it.revision == *expected);
            anyhow::Ok(is_unchanged && send.await?)
        };
        let written = guarded.await;
        self.delete(&lock).await?;
        written
    }

    /// The digest of what a forced write replaces.
    async fn about_to_be_replaced(&self, write: &Write<'_>) -> Result<Option<Digest>> {
        if write.expect != Expect::Any {
            return Ok(None);
        }
        Ok(self.head(write.name).await?.and_then(|it| it.digest))
    }

    /// Removes the parts of what was `replaced`, and abandoned ones, but none of the present object.
    async fn sweep(
        &self,
        write: &Write<'_>,
        parts: &[StoredPart],
        replaced: Option<Digest>,
    ) -> Result<()> {
        let is_spent = |part: &&StoredPart| {
            part.is_abandoned() || replaced.is_some_and(|it| part.belongs_to(it))
        };
        let spent = Vec::from_iter(parts.iter().filter(is_spent));
        if spent.is_empty() {
            return Ok(());
        }
        let Some(present) = self.head(write.name).await?.and_then(|it| it.digest) else {
            return Ok(());
        };
        let names = Vec::from_iter(
            spent.iter().filter(|it| !it.belongs_to(present)).map(|it| write.part_name(&it.id)),
        );
        try_join_all(Vec::from_iter(names.iter().map(|name| self.delete(name)))).await.map(drop)
    }

    async fn delete(&self, name: &str) -> Result<()> {
        self.rest.send(Call::delete(self.object(name))).await.tolerate(&[404]).map(drop)
    }
}
