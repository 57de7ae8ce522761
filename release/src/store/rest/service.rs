//! The calls that an object store supplies.

use anyhow::Result;
use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use kbake_common::digest::Digest;
use kbake_common::transfers::Transfers;

use crate::net::rest::{Call, Rest};
use crate::net::{Meter, Stream};
use crate::store::Expect;
use crate::store::content::Content;
use crate::store::content_type::content_type;

/// No upload takes this long.
const ABANDONED: SignedDuration = SignedDuration::from_hours(24);

/// One bucket. Names are whole paths in it.
#[async_trait]
pub(in crate::store) trait Service: Sized + Send + Sync {
    async fn connect(transfers: &Transfers, bucket: &str) -> Result<Self>;

    fn rest(&self) -> &Rest;

    /// Fails if the bucket is not there, or may not be looked into at `prefix`.
    async fn check(&self, prefix: &str) -> Result<()>;

    async fn head(&self, name: &str) -> Result<Option<Object>>;

    /// The call for the bytes of that very `object`, which gives 404 or 412 once it is replaced.
    fn download(&self, name: &str, object: &Object) -> Call;

    /// Stores content that is one `piece`. `false` means that the name was not as expected.
    async fn put(&self, write: &Write<'_>, piece: &Piece) -> Result<bool>;

    /// The parts that were sent for this name, of whichever content.
    async fn stored_parts(&self, write: &Write<'_>) -> Result<Vec<StoredPart>>;

    async fn put_part(&self, write: &Write<'_>, piece: &Piece) -> Result<()>;

    /// Makes the object of `pieces`, and removes the parts that nothing needs any more, among them
    /// those that were there `before`. `false` means that the name or a part was not as expected.
    async fn join(
        &self,
        write: &Write<'_>,
        pieces: &[Piece],
        before: &[StoredPart],
    ) -> Result<bool>;
}

pub(in crate::store) struct Object {
    pub(in crate::store) size: u64,
    /// Unless another tool wrote it.
    pub(in crate::store) digest: Option<Digest>,
    pub(in crate::store) revision: String,
}

/// What is to be stored.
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

    /// The name of a part that is an object of its own. It lies beside the whole, so that the same
    /// permissions hold for both.
    pub(in crate::store) fn part_name(&self, id: &str) -> String {
        format!("{}.kbake-parts/{id}", self.name)
    }

    /// Gives `call` the bytes of `piece`, in whatever `wrap` puts around them.
    pub(in crate::store) fn carry(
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
    /// It has one length for all content, as Azure demands.
    pub(in crate::store) id: String,
    pub(in crate::store) start: u64,
    pub(in crate::store) size: u64,
    pub(in crate::store) md5: Vec<u8>,
}

impl Piece {
    /// How the id of each piece of this content starts.
    pub(in crate::store) fn id_prefix(digest: Digest) -> String {
        format!("{}-", &digest.hex()[..32])
    }
}

/// A part as a listing shows it. Azure's shows neither its MD5 nor its time.
pub(in crate::store) struct StoredPart {
    pub(in crate::store) id: String,
    pub(in crate::store) size: u64,
    pub(in crate::store) md5: Option<Vec<u8>>,
    pub(in crate::store) written: Option<Timestamp>,
}

impl StoredPart {
    pub(super) fn is(&self, piece: &Piece) -> bool {
        self.id == piece.id
            && self.size == piece.size
            && self.md5.as_ref().is_none_or(|it| *it == piece.md5)
    }

    pub(in crate::store) fn belongs_to(&self, digest: Digest) -> bool {
        self.id.starts_with(&Piece::id_prefix(digest))
    }

    /// A younger one may belong to an upload that is under way.
    pub(in crate::store) fn is_abandoned(&self) -> bool {
        self.written.is_some_and(|time| Timestamp::now().duration_since(time) > ABANDONED)
    }
}
