//! OpenStack's Swift. A large object is a manifest that lists its parts, which stay in the container.

mod lock;

use std::convert::identity;

use anyhow::{Result, bail};
use async_trait::async_trait;
use futures_util::future::try_join_all;
use kbake_common::digest::Digest;
use kbake_common::fail;
use kbake_common::size::MIB;
use kbake_common::transfers::Transfers;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use url::Url;

use super::Expect;
use super::rest::{Listed, Object, Piece, Service, Write};
use crate::auth::openstack::{self, Session};
use crate::net::quote;
use crate::net::rest::{Call, Rest, Tolerate, below};

const DIGEST: &str = "x-object-meta-sha256";

/// kbake stores a file of up to this size in one piece.
const LARGEST_PLAIN_OBJECT: u64 = 8 * MIB;

pub(super) struct Container {
    rest: Rest,
    name: String,
    url: Url,
    honours_create_only: OnceCell<bool>,
}

/// An object in a listing.
#[derive(Deserialize)]
struct SwiftObject {
    name: String,
    bytes: u64,
    /// Its MD5, in hex.
    hash: String,
    /// In UTC. Swift leaves out the `Z`, and Ceph writes it.
    last_modified: String,
}

/// The body with which Swift ends its 202 reply to a manifest.
#[derive(Deserialize)]
struct ManifestResult {
    #[serde(rename = "Response Status")]
    status: String,
    /// Each has the name of a part, and what is wrong with it.
    #[serde(default, rename = "Errors")]
    errors: Vec<Vec<String>>,
}

#[async_trait]
impl Service for Container {
    async fn connect(transfers: &Transfers, name: &str) -> Result<Self> {
        let session = Session::new(transfers, None, None)?;
        let url = session.url(openstack::Service::ObjectStore, &[name]).await?;
        let honours_create_only = OnceCell::new();
        Ok(Self { rest: session.rest, name: name.to_owned(), url, honours_create_only })
    }

    fn rest(&self) -> &Rest {
        &self.rest
    }

    async fn check(&self, _: &str) -> Result<()> {
        let call = Call::new(Method::HEAD, self.url.clone());
        if self.rest.send(call).await.tolerate(&[404])?.is_none() {
            fail!("there is no such container in Swift"; "make it with `openstack container create {}`", self.name);
        }
        Ok(())
    }

    async fn head(&self, name: &str) -> Result<Option<Object>> {
        // Without `x-newest`, Swift may answer from a replica that has an older version.
        let call = Call::new(Method::HEAD, self.object_url(name)).header("x-newest", true);
        let reply = self.rest.send(call).await.tolerate(&[404])?;
        reply.map(|reply| Object::from_headers(&reply, DIGEST)).transpose()
    }

    /// A large object's parts are listed, and deleted, as objects of their own.
    async fn list_objects(&self, prefix: &str) -> Result<Vec<Listed>> {
        let mut all = Vec::<Listed>::new();
        loop {
            let call = Call::get(self.url.clone()).query("format", "json").query("prefix", prefix);
            let marker = all.last().map(|last| &*last.name);
            let reply = self.rest.send(call.query_if("marker", marker)).await?;
            // Some servers answer with no body at all when there is nothing to list.
            let page: Vec<SwiftObject> =
                if reply.body.is_empty() { Vec::new() } else { reply.json()? };
            if page.is_empty() {
                return Ok(all);
            }
            for SwiftObject { name, bytes, hash, last_modified } in page {
                let written = format!("{}Z", last_modified.trim_end_matches('Z')).parse().ok();
                all.push(Listed { name, size: bytes, md5: hex::decode(hash).ok(), written });
            }
        }
    }

    async fn delete_object(&self, name: &str) -> Result<()> {
        self.rest.send(Call::delete(self.object_url(name))).await.tolerate(&[404]).map(drop)
    }

    async fn has_all_parts(&self, name: &str, size: u64) -> Result<bool> {
        #[derive(Deserialize)]
        struct Segment {
            /// `/CONTAINER/OBJECT`
            name: String,
        }

        if size <= LARGEST_PLAIN_OBJECT {
            return Ok(true);
        }
        let call = Call::get(self.object_url(name)).query("multipart-manifest", "get");
        let head = Call::new(Method::HEAD, self.object_url(name));
        if self.rest.send(head).await?.header("x-static-large-object").is_none() {
            return Ok(true);
        }
        let segments: Vec<Segment> = self.rest.send(call.header("x-newest", true)).await?.json()?;
        // A listing can still show a part that has been deleted, so each is asked for.
        let in_container = format!("/{}/", self.name);
        let names = segments.iter().filter_map(|segment| segment.name.strip_prefix(&in_container));
        let found = try_join_all(Vec::from_iter(names.map(|name| self.head(name)))).await?;
        Ok(found.iter().all(Option::is_some))
    }

    fn download(&self, name: &str, object: &Object) -> Call {
        let call = Call::get(self.object_url(name)).header("x-newest", true);
        call.header("if-match", &object.revision)
    }

    async fn put(&self, write: &Write<'_>, piece: &Piece) -> Result<bool> {
        let call = self.put_call(write).header("etag", hex::encode(&piece.md5));
        let call = write.attach(call, piece, identity);
        let replaced = self.digest_to_be_replaced(write).await?;
        let send = async { Ok(self.rest.send(call).await.tolerate(&[412])?.is_some()) };
        let is_written = self.send_if_as_expected(write, send).await?;
        if replaced.is_some() {
            self.delete_unused_parts(write, &self.stored_parts(write).await?, replaced).await?;
        }
        Ok(is_written)
    }

    async fn put_part(&self, write: &Write<'_>, piece: &Piece) -> Result<()> {
        let call = Call::put(self.object_url(&write.part_name(&piece.id)));
        let call = call.header("etag", hex::encode(&piece.md5));
        self.rest.send(write.attach(call, piece, identity)).await.map(drop)
    }

    async fn join(
        &self,
        write: &Write<'_>,
        pieces: &[Piece],
        earlier_parts: &[Listed],
    ) -> Result<bool> {
        let replaced = self.digest_to_be_replaced(write).await?;
        let put = self.put_manifest(write, pieces);
        let is_written = match write.expect {
            // This job may have adopted old parts, which another is about to delete.
            Expect::Any => self.while_locked(write.name, put).await?,
            _ => self.send_if_as_expected(write, put).await?,
        };
        self.delete_unused_parts(write, earlier_parts, replaced).await?;
        Ok(is_written)
    }
}

impl Container {
    fn object_url(&self, name: &str) -> Url {
        below(&self.url, name.split('/'))
    }

    /// The request that writes the object, still without its body.
    fn put_call(&self, write: &Write<'_>) -> Call {
        Call::put(self.object_url(write.name))
            .header("content-type", write.content_type())
            .header(DIGEST, write.content.digest.hex())
            .header_if("cache-control", write.cache_control())
            .header_if("if-none-match", (write.expect == Expect::Nothing).then_some("*"))
    }

    /// Writes the object as a manifest of `pieces`. Returns `false` if another job has created it first.
    async fn put_manifest(&self, write: &Write<'_>, pieces: &[Piece]) -> Result<bool> {
        let segment = |piece: &Piece| {
            let path = format!("/{}/{}", self.name, write.part_name(&piece.id));
            json!({ "path": path, "etag": hex::encode(&piece.md5), "size_bytes": piece.size })
        };
        // Swift checks every part before it answers. The heartbeat keeps a proxy from timing out meanwhile.
        let call = (self.put_call(write))
            .query("multipart-manifest", "put")
            .query("heartbeat", "on")
            .header("accept", "application/json")
            .bytes(Value::from_iter(pieces.iter().map(segment)).to_string());
        let Some(reply) = self.rest.send(call).await.tolerate(&[412])? else { return Ok(false) };
        // Ceph's gateway has no heartbeat, so its HTTP status is the result.
        if reply.status != StatusCode::ACCEPTED {
            return Ok(true);
        }
        let ManifestResult { status, errors } = reply.json()?;
        if !status.starts_with('2') && !status.starts_with("412") {
            let reason = format!("{status} {}", errors.concat().join(" "));
            bail!("Swift refused to join the parts: {}", quote(&reason, None));
        }
        Ok(status.starts_with('2'))
    }

    /// Runs `send` only if the stored object is what `write` expects, and returns whether it wrote.
    ///
    /// Where the server cannot check that, kbake does, while it holds a lock against its other jobs.
    async fn send_if_as_expected(
        &self,
        write: &Write<'_>,
        send: impl Future<Output = Result<bool>>,
    ) -> Result<bool> {
        let expected = match &write.expect {
            Expect::Any => return send.await,
            Expect::Nothing if self.honours_create_only(write.name).await? => return send.await,
            Expect::Nothing => None,
            Expect::Revision(revision) => Some(revision),
        };
        let check_and_send = async {
            let present = self.head(write.name).await?.map(|object| object.revision);
            anyhow::Ok(present.as_ref() == expected && send.await?)
        };
        self.while_locked(write.name, check_and_send).await
    }

    /// The digest of the object that a forced write is about to replace.
    async fn digest_to_be_replaced(&self, write: &Write<'_>) -> Result<Option<Digest>> {
        if write.expect != Expect::Any {
            return Ok(None);
        }
        Ok(self.head(write.name).await?.and_then(|object| object.digest))
    }

    /// Deletes those of `parts` that are abandoned or belong to the `replaced` content, unless the
    /// object that is stored now needs them.
    async fn delete_unused_parts(
        &self,
        write: &Write<'_>,
        parts: &[Listed],
        replaced: Option<Digest>,
    ) -> Result<()> {
        let is_obsolete = |part: &&Listed| {
            part.is_abandoned() || replaced.is_some_and(|digest| part.belongs_to(digest))
        };
        let obsolete = Vec::from_iter(parts.iter().filter(is_obsolete));
        if obsolete.is_empty() {
            return Ok(());
        }
        let check_and_delete = async {
            let Some(present) = self.head(write.name).await?.and_then(|object| object.digest)
            else {
                return Ok(());
            };
            let unused = obsolete.iter().filter(|part| !part.belongs_to(present));
            let names = Vec::from_iter(unused.map(|part| write.part_name(&part.name)));
            let deletions = Vec::from_iter(names.iter().map(|name| self.delete_object(name)));
            try_join_all(deletions).await.map(drop)
        };
        // A job that joins these parts does so before the check, or finds them gone and fails.
        self.while_locked(write.name, check_and_delete).await
    }
}
