//! Azure's block blobs. Azure itself deletes the blocks that are never committed to a blob.

mod listing;

use std::collections::{HashMap, HashSet};
use std::convert::identity;

use anyhow::{Context, Result};
use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use kbake_common::digest::Digest;
use kbake_common::error::find;
use kbake_common::transfers::Transfers;
use kbake_common::{fail, reject};
use parking_lot::Mutex;
use reqwest::Method;
use serde::Deserialize;
use url::Url;

use super::Expect;
use super::rest::{Listed, Object, Piece, Service, Write};
use crate::auth::azure::blob_service;
use crate::net::rest::{Call, Refusal, Rest, Tolerate, below};

const DIGEST: &str = "x-ms-meta-sha256";
/// The error codes of a write when another job has written the blob first. That includes
/// `InvalidBlockList`, because committing a blob drops all of its other blocks.
const CONFLICT_CODES: [&str; 4] =
    ["BlobAlreadyExists", "BlobNotFound", "ConditionNotMet", "InvalidBlockList"];

pub(super) struct Container {
    rest: Rest,
    name: String,
    url: Url,
    /// For each blob that has uncommitted blocks, the length of their ids.
    id_lengths: Mutex<HashMap<String, usize>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct BlockList {
    #[serde(default)]
    uncommitted_blocks: Blocks,
}

#[derive(Default, Deserialize)]
struct Blocks {
    #[serde(default, rename = "Block")]
    blocks: Vec<Block>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Block {
    name: String,
    size: u64,
}

/// A request with the headers that the blob service needs.
pub(crate) fn blob_call(method: Method, url: Url) -> Call {
    Call::new(method, url).header("x-ms-version", "2021-12-02").header("accept", "application/xml")
}

#[async_trait]
impl Service for Container {
    async fn connect(transfers: &Transfers, name: &str) -> Result<Self> {
        let (rest, url) = blob_service(transfers)?;
        let id_lengths = Mutex::default();
        Ok(Self { rest, name: name.to_owned(), url: below(&url, [name]), id_lengths })
    }

    fn rest(&self) -> &Rest {
        &self.rest
    }

    async fn check(&self, prefix: &str) -> Result<()> {
        check_name(prefix)?;
        // A shared access signature for a container allows listing it, but not reading its properties.
        let list = self.list_call().query("maxresults", "1");
        let list = list.query_if("prefix", Some(prefix).filter(|it| !it.is_empty()));
        if self.rest.send(list).await.tolerate(&[404])?.is_none() {
            fail!("there is no such container in the storage account"; "make it with `az storage container create --name {}`", self.name);
        }
        Ok(())
    }

    async fn head(&self, name: &str) -> Result<Option<Object>> {
        check_name(name)?;
        let found = self.rest.send(self.blob(Method::HEAD, name)).await.tolerate(&[404])?;
        found.map(|reply| Object::from_headers(&reply, DIGEST)).transpose()
    }

    async fn list_objects(&self, prefix: &str) -> Result<Vec<Listed>> {
        let (mut blobs, mut marker) = (Vec::new(), None::<String>);
        loop {
            let call = self.list_call().query("prefix", prefix);
            let reply = self.rest.send(call.query_if("marker", marker.as_deref())).await?;
            let (page, next_marker) = listing::parse_page(&reply.body)?;
            blobs.extend(page);
            if next_marker.is_none() {
                return Ok(blobs);
            }
            marker = next_marker;
        }
    }

    async fn delete_object(&self, name: &str) -> Result<()> {
        self.rest.send(self.blob(Method::DELETE, name)).await.tolerate(&[404]).map(drop)
    }

    fn download(&self, name: &str, object: &Object) -> Call {
        self.blob(Method::GET, name).header("if-match", &object.revision)
    }

    async fn put(&self, write: &Write<'_>, piece: &Piece) -> Result<bool> {
        let call = self.blob(Method::PUT, write.name).header("x-ms-blob-type", "BlockBlob");
        self.commit(write, with_bytes(call, write, piece)).await
    }

    async fn stored_parts(&self, write: &Write<'_>) -> Result<Vec<Listed>> {
        let call = self.blob(Method::GET, write.name).query("comp", "blocklist");
        let found =
            self.rest.send(call.query("blocklisttype", "uncommitted")).await.tolerate(&[404])?;
        let Some(reply) = found else { return Ok(Vec::new()) };
        let list: BlockList =
            quick_xml::de::from_reader(&*reply.body).context("cannot read the list of blocks")?;
        let first = list.uncommitted_blocks.blocks.first();
        if let Some(id) = first.and_then(|block| BASE64_STANDARD.decode(&block.name).ok()) {
            self.id_lengths.lock().insert(write.name.into(), id.len());
        }
        let part = |Block { name, size }| {
            let id = String::from_utf8(BASE64_STANDARD.decode(name).ok()?).ok()?;
            Some(Listed { name: id, size, md5: None, written: None })
        };
        Ok(list.uncommitted_blocks.blocks.into_iter().filter_map(part).collect())
    }

    async fn put_part(&self, write: &Write<'_>, piece: &Piece) -> Result<()> {
        let call = self.blob(Method::PUT, write.name).query("comp", "block");
        let call = call.query("blockid", &self.block_id(write, piece));
        self.rest.send(with_bytes(call, write, piece)).await.map(drop)
    }

    async fn join(&self, write: &Write<'_>, pieces: &[Piece], _: &[Listed]) -> Result<bool> {
        let ids = Vec::from_iter(pieces.iter().map(|piece| self.block_id(write, piece)));
        if ids.iter().collect::<HashSet<_>>().len() < ids.len() {
            fail!("another tool has left blocks under this name whose ids are too short for this file";
                "upload an empty file of that name and delete it, which drops those blocks");
        }
        let blocks = ids.iter().map(|id| format!("<Latest>{id}</Latest>"));
        let list = format!(
            r#"<?xml version="1.0" encoding="utf-8"?><BlockList>{}</BlockList>"#,
            String::from_iter(blocks)
        );
        let call = self.blob(Method::PUT, write.name).query("comp", "blocklist");
        self.commit(write, call.header("content-type", "application/xml").bytes(list)).await
    }
}

impl Container {
    fn list_call(&self) -> Call {
        blob_call(Method::GET, self.url.clone()).query("restype", "container").query("comp", "list")
    }

    fn blob(&self, method: Method, name: &str) -> Call {
        blob_call(method, below(&self.url, name.split('/')))
    }

    /// The id of the block for `piece`, in Base64.
    ///
    /// All of a blob's uncommitted blocks must have ids of one length. Another tool's killed upload
    /// leaves its blocks for a week, so kbake then makes ids of that tool's length.
    fn block_id(&self, write: &Write<'_>, piece: &Piece) -> String {
        match self.id_lengths.lock().get(write.name) {
            Some(&length) if length != piece.id.len() => {
                let hash = *Digest::of(&piece.id).as_bytes();
                BASE64_STANDARD.encode(Vec::from_iter(hash.into_iter().cycle().take(length)))
            }
            _ => BASE64_STANDARD.encode(&piece.id),
        }
    }

    /// Sends `call`, which gives the blob its content. Returns `false` if the stored blob was not as expected.
    async fn commit(&self, write: &Write<'_>, call: Call) -> Result<bool> {
        let call = call
            .header(DIGEST, write.content.digest.hex())
            .header("x-ms-blob-content-type", write.content_type())
            .header_if("x-ms-blob-cache-control", write.cache_control());
        let call = match &write.expect {
            Expect::Nothing => call.header("if-none-match", "*"),
            Expect::Revision(tag) => call.header("if-match", tag),
            Expect::Any => call,
        };
        match self.rest.send(call).await {
            Err(error)
                if find::<Refusal>(&error)
                    .is_some_and(|it| CONFLICT_CODES.contains(&&*it.code)) =>
            {
                Ok(false)
            }
            sent => sent.map(|_| true),
        }
    }
}

/// Refuses a name that Azure would silently change.
fn check_name(name: &str) -> Result<()> {
    if name.contains('\\') {
        reject!("{name} has a backslash, which Azure would store as a slash"; "give it a name without one");
    }
    Ok(())
}

/// Makes `piece` the body of `call`, with an MD5 for Azure to check.
fn with_bytes(call: Call, write: &Write<'_>, piece: &Piece) -> Call {
    write.attach(call.header("content-md5", BASE64_STANDARD.encode(&piece.md5)), piece, identity)
}
