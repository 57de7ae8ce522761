//! Google Cloud Storage, through its JSON API.
//!
//! Its multipart uploads ignore preconditions, and a resumable upload is serial. So each part is an
//! object, and `compose` joins them.

use anyhow::Result;
use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::future::try_join_all;
use jiff::Timestamp;
use kbake_common::digest::Digest;
use kbake_common::fail;
use kbake_common::transfers::Transfers;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::rest::{Listed, Object, Piece, RestStore, Service, Write};
use super::{Expect, Store};
use crate::auth::google;
use crate::net::Stream;
use crate::net::rest::{Call, Rest, Tolerate, below};
use crate::random;

/// The most objects that one `compose` request can join.
const MOST_SOURCES: usize = 32;

pub(crate) struct Bucket {
    rest: Rest,
    name: String,
    objects: Url,
    uploads: Url,
}

/// An object as Google describes it. 64-bit numbers come as strings.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct GcsObject {
    name: String,
    size: String,
    generation: String,
    md5_hash: Option<String>,
    time_created: Option<Timestamp>,
    #[serde(default)]
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
struct Metadata {
    sha256: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    #[serde(default)]
    items: Vec<GcsObject>,
    next_page_token: Option<String>,
}

#[async_trait]
impl Service for Bucket {
    async fn connect(transfers: &Transfers, name: &str) -> Result<Self> {
        Self::new(google::client(transfers)?, name)
    }

    fn rest(&self) -> &Rest {
        &self.rest
    }

    async fn check(&self, prefix: &str) -> Result<()> {
        // List objects, because a role for objects does not allow reading the bucket's own metadata.
        let call = Call::get(self.objects.clone()).query("prefix", prefix).query("maxResults", "1");
        if self.rest.send(call).await.tolerate(&[404])?.is_none() {
            fail!("there is no such bucket in Google Cloud Storage"; "make it with `gcloud storage buckets create gs://{}`", self.name);
        }
        Ok(())
    }

    async fn head(&self, name: &str) -> Result<Option<Object>> {
        let found =
            self.rest.json::<GcsObject>(Call::get(self.object(name))).await.tolerate(&[404])?;
        let Some(GcsObject { size, generation, metadata, .. }) = found else { return Ok(None) };
        let digest = metadata.sha256.and_then(|hex| Digest::from_hex(&hex).ok());
        Ok(Some(Object { size: size.parse()?, digest, revision: generation }))
    }

    async fn list_objects(&self, prefix: &str) -> Result<Vec<Listed>> {
        let (mut objects, mut token) = (Vec::new(), None::<String>);
        loop {
            let call = Call::get(self.objects.clone()).query("prefix", prefix);
            let page: Page = self.rest.json(call.query_if("pageToken", token.as_deref())).await?;
            for GcsObject { name, size, md5_hash, time_created, .. } in page.items {
                let md5 = md5_hash.and_then(|hash| BASE64_STANDARD.decode(hash).ok());
                objects.push(Listed { name, size: size.parse()?, md5, written: time_created });
            }
            token = page.next_page_token;
            if token.is_none() {
                return Ok(objects);
            }
        }
    }

    async fn delete_object(&self, name: &str) -> Result<()> {
        self.delete(name).await
    }

    fn download(&self, name: &str, object: &Object) -> Call {
        Call::get(self.object(name)).query("alt", "media").query("generation", &object.revision)
    }

    async fn put(&self, write: &Write<'_>, piece: &Piece) -> Result<bool> {
        let call = conditional(self.upload(write, piece, description(write))?, &write.expect);
        Ok(self.rest.send(call).await.tolerate(&[412])?.is_some())
    }

    async fn put_part(&self, write: &Write<'_>, piece: &Piece) -> Result<()> {
        let description = json!({ "name": write.part_name(&piece.id) });
        self.rest.send(self.upload(write, piece, description)?).await.map(drop)
    }

    async fn join(
        &self,
        write: &Write<'_>,
        pieces: &[Piece],
        earlier_parts: &[Listed],
    ) -> Result<bool> {
        let mut sources = Vec::from_iter(pieces.iter().map(|piece| write.part_name(&piece.id)));
        let mut temporary = sources.clone();
        if sources.len() > MOST_SOURCES {
            let groups = sources.chunks(MOST_SOURCES);
            let joined = Vec::from_iter(groups.clone().map(|group| format!("{}-joined", group[0])));
            let joins = (joined.iter().zip(groups))
                .map(|(name, group)| self.compose(name, json!({}), group, &Expect::Any));
            // The results need no check: if a group was not joined, the final `compose` lacks a source.
            try_join_all(Vec::from_iter(joins)).await?;
            temporary.extend(joined.clone());
            sources = joined;
        }
        let is_written =
            self.compose(write.name, description(write), &sources, &write.expect).await?;

        let abandoned = earlier_parts.iter().filter(|part| part.is_abandoned());
        temporary.extend(abandoned.map(|part| write.part_name(&part.name)));
        try_join_all(Vec::from_iter(temporary.iter().map(|name| self.delete(name)))).await?;
        Ok(is_written)
    }
}

impl Bucket {
    pub(crate) fn new(rest: Rest, name: &str) -> Result<Self> {
        let objects = below(&google::endpoint_of("storage", "storage/v1/")?, ["b", name, "o"]);
        let mut uploads = objects.clone();
        uploads.set_path(&objects.path().replacen("/storage/v1/", "/upload/storage/v1/", 1));
        Ok(Self { rest, name: name.to_owned(), objects, uploads })
    }

    /// The whole bucket, as a store.
    pub(crate) fn into_store(self) -> impl Store {
        RestStore { service: self, prefix: String::new() }
    }

    pub(crate) async fn delete(&self, name: &str) -> Result<()> {
        self.rest.send(Call::delete(self.object(name))).await.tolerate(&[404]).map(drop)
    }

    fn object(&self, name: &str) -> Url {
        below(&self.objects, [name])
    }

    /// The request that sends an object's metadata, in `description`, and its bytes together.
    fn upload(&self, write: &Write<'_>, piece: &Piece, mut description: Value) -> Result<Call> {
        description["md5Hash"] = BASE64_STANDARD.encode(&piece.md5).into();
        let (boundary, kind) = (random::hex()?, write.content_type());
        let head = Bytes::from(format!(
            "--{boundary}\r\nContent-Type: application/json; charset=UTF-8\r\n\r\n{description}\r\n\
             --{boundary}\r\nContent-Type: {kind}\r\n\r\n"
        ));
        let tail = Bytes::from(format!("\r\n--{boundary}--\r\n"));
        let call = Call::post(self.uploads.clone()).query("uploadType", "multipart");
        let call = call.header("content-type", format!("multipart/related; boundary={boundary}"));
        Ok(write.attach(call, piece, move |bytes| {
            Stream::of(head.clone()).then(bytes).then(Stream::of(tail.clone()))
        }))
    }

    /// Joins `sources` into the object `name`. Returns `false` if the stored object was not as
    /// expected, or if another job has joined and deleted the sources.
    async fn compose(
        &self,
        name: &str,
        description: Value,
        sources: &[String],
        expect: &Expect,
    ) -> Result<bool> {
        let url = below(&self.objects, [name, "compose"]);
        let sources = Value::from_iter(sources.iter().map(|name| json!({ "name": name })));
        let call =
            Call::post(url).json(&json!({ "destination": description, "sourceObjects": sources }));
        Ok(self.rest.send(conditional(call, expect)).await.tolerate(&[404, 412])?.is_some())
    }
}

/// The metadata of the object that is being written.
fn description(write: &Write<'_>) -> Value {
    let metadata = json!({ "sha256": write.content.digest.hex() });
    let mut description =
        json!({ "name": write.name, "contentType": write.content_type(), "metadata": metadata });
    if let Some(control) = write.cache_control() {
        description["cacheControl"] = control.into();
    }
    description
}

/// Adds the precondition under which Google is to carry out `call`.
fn conditional(call: Call, expect: &Expect) -> Call {
    match expect {
        Expect::Nothing => call.query("ifGenerationMatch", "0"),
        Expect::Revision(generation) => call.query("ifGenerationMatch", generation),
        Expect::Any => call,
    }
}
