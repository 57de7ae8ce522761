//! The requests that each REST object store implements, and the types that they share.

use anyhow::{Context, Result};
use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use kbake_common::digest::Digest;
use kbake_common::transfers::Transfers;

use crate::net::rest::{Call, Reply, Rest};
use crate::net::{Meter, Stream};
use crate::store::Expect;
use crate::store::content::Content;
use crate::store::content_type::content_type;

/// A part of this age counts as abandoned, since no upload takes this long.
const ABANDONED: SignedDuration = SignedDuration::from_hours(24);

/// One bucket or container. Every `name` is an object's full path in it.
#[async_trait]
pub(in crate::store) trait Service: Send + Sync + Sized {
    async fn connect(transfers: &Transfers, bucket: &str) -> Result<Self>;

    fn rest(&self) -> &Rest;

    /// Fails if the bucket is not there, or if the objects under `prefix` may not be listed.
    async fn check(&self, prefix: &str) -> Result<()>;

    /// Describes the object `name`, or returns `None` if there is none.
    async fn head(&self, name: &str) -> Result<Option<Object>>;

    /// All objects whose names start with `prefix`.
    async fn list_objects(&self, prefix: &str) -> Result<Vec<Listed>>;

    /// Deletes the object `name`, if it exists.
    async fn delete_object(&self, name: &str) -> Result<()>;

    /// Whether the object `name` can still be read to its end. Only one that refers to its parts can fail that.
    async fn has_all_parts(&self, _name: &str, _size: u64) -> Result<bool> {
        Ok(true)
    }

    /// The request for the bytes of this revision of `object`. It gets 404 or 412 once that is replaced.
    fn download(&self, name: &str, object: &Object) -> Call;

    /// Stores content that fits in one `piece`. Returns `false` if the stored object was not as expected.
    async fn put(&self, write: &Write<'_>, piece: &Piece) -> Result<bool>;

    /// The parts that any run has uploaded for this object's name, for this content or for other content.
    ///
    /// By default they are the objects under [`Write::part_name`].
    async fn stored_parts(&self, write: &Write<'_>) -> Result<Vec<Listed>> {
        let prefix = write.part_name("");
        let objects = self.list_objects(&prefix).await?;
        Ok(objects.into_iter().filter_map(|object| object.below(&prefix)).collect())
    }

    async fn put_part(&self, write: &Write<'_>, piece: &Piece) -> Result<()>;

    /// Joins `pieces` into the object, and deletes the parts that are no longer needed, including
    /// `earlier_parts`. Returns `false` if the stored object was not as expected, or a part has gone.
    async fn join(
        &self,
        write: &Write<'_>,
        pieces: &[Piece],
        earlier_parts: &[Listed],
    ) -> Result<bool>;
}

/// An object that is in the store.
pub(in crate::store) struct Object {
    pub(in crate::store) size: u64,
    /// From the metadata that kbake writes. Another tool's object has none.
    pub(in crate::store) digest: Option<Digest>,
    /// Changes whenever the object does.
    pub(in crate::store) revision: String,
}

impl Object {
    /// Reads the reply to a HEAD request, in which kbake's digest is the header `digest_header`.
    #[cfg_attr(not(any(feature = "azure", feature = "openstack")), expect(dead_code))]
    pub(in crate::store) fn from_headers(reply: &Reply, digest_header: &str) -> Result<Self> {
        let required = |name| {
            reply.header(name).with_context(|| format!("the store's reply has no {name} header"))
        };
        Ok(Self {
            size: required("content-length")?.parse()?,
            digest: reply.header(digest_header).and_then(|hex| Digest::from_hex(hex).ok()),
            revision: required("etag")?.to_owned(),
        })
    }
}

/// One object that is being stored.
pub(in crate::store) struct Write<'a> {
    pub(in crate::store) name: &'a str,
    pub(in crate::store) content: &'a Content,
    pub(in crate::store) expect: Expect,
    pub(in crate::store) meter: &'a Meter,
}

impl Write<'_> {
    pub(in crate::store) fn content_type(&self) -> &'static str {
        content_type(self.name)
    }

    pub(in crate::store) fn cache_control(&self) -> Option<&'static str> {
        self.content.mutable.then_some("no-cache")
    }

    /// The name under which the part `id` is stored as an object of its own. It is beside the final
    /// object, so that the same permissions apply to both.
    pub(in crate::store) fn part_name(&self, id: &str) -> String {
        format!("{}.kbake-parts/{id}", self.name)
    }

    /// Makes the bytes of `piece` the body of `call`. `wrap` may add a header and a trailer to them.
    pub(in crate::store) fn attach(
        &self,
        call: Call,
        piece: &Piece,
        wrap: impl Fn(Stream) -> Stream + Send + Sync + 'static,
    ) -> Call {
        let (body, start, size) = (self.content.body.clone(), piece.start, piece.size);
        call.body(move || wrap(body.stream(start, size))).metered(self.meter, size)
    }
}

/// A range of the content, which goes in one request.
pub(in crate::store) struct Piece {
    /// All ids have the same length, which Azure requires of a blob's blocks.
    pub(in crate::store) id: String,
    pub(in crate::store) start: u64,
    pub(in crate::store) size: u64,
    pub(in crate::store) md5: Vec<u8>,
}

impl Piece {
    /// The start of the id of every piece of the content with this `digest`.
    pub(in crate::store) fn id_prefix(digest: Digest) -> String {
        format!("{}-", &digest.hex()[..32])
    }
}

/// An object or a part as a listing shows it. Azure's parts have neither an MD5 nor a time.
pub(in crate::store) struct Listed {
    /// An object's name, or a part's id.
    pub(in crate::store) name: String,
    pub(in crate::store) size: u64,
    pub(in crate::store) md5: Option<Vec<u8>>,
    pub(in crate::store) written: Option<Timestamp>,
}

impl Listed {
    /// Takes `prefix` off the name. Returns `None` if the name does not start with it.
    pub(super) fn below(self, prefix: &str) -> Option<Self> {
        let name = self.name.strip_prefix(prefix)?.to_owned();
        Some(Self { name, ..self })
    }

    pub(super) fn matches(&self, piece: &Piece) -> bool {
        self.name == piece.id
            && self.size == piece.size
            && self.md5.as_ref().is_none_or(|md5| *md5 == piece.md5)
    }

    pub(in crate::store) fn belongs_to(&self, digest: Digest) -> bool {
        self.name.starts_with(&Piece::id_prefix(digest))
    }

    /// Whether the part is too old to belong to an upload that is still running.
    pub(in crate::store) fn is_abandoned(&self) -> bool {
        self.written.is_some_and(|time| Timestamp::now().duration_since(time) > ABANDONED)
    }
}
