//! The headers that describe an object, and those that guard a write.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Response;
use reqwest::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderMap, IF_MATCH, IF_NONE_MATCH};

use crate::net::header_of;
use crate::store::content::{Content, Part};
use crate::store::content_type::content_type;
use crate::store::{Encryption, Expect};

/// Holds the digest of the whole object, which S3 itself knows only for a single part.
pub(super) const DIGEST: &str = "x-amz-meta-sha256";
pub(super) const CHECKSUM: &str = "x-amz-checksum-crc32";

/// The headers that a new object gets: its content type, its digest and its caching rule.
pub(super) fn describe(key: &str, content: &Content) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    headers.insert(CONTENT_TYPE, content_type(key).parse()?);
    headers.insert(DIGEST, content.digest.hex().parse()?);
    if content.mutable {
        headers.insert(CACHE_CONTROL, "no-cache".parse()?);
    }
    Ok(headers)
}

/// The headers that ask for a new object to be encrypted.
pub(super) fn encryption(Encryption { kind, kms_key }: &Encryption) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    headers.insert("x-amz-server-side-encryption", kind.parse()?);
    if let Some(key) = kms_key {
        let key = key.trim().parse().context("the KMS key has a control character")?;
        headers.insert("x-amz-server-side-encryption-aws-kms-key-id", key);
    }
    Ok(headers)
}

pub(super) fn condition(expect: &Expect) -> Result<HeaderMap> {
    Ok(HeaderMap::from_iter(match expect {
        Expect::Nothing => Some((IF_NONE_MATCH, "*".parse()?)),
        Expect::Revision(tag) => Some((IF_MATCH, tag.parse()?)),
        Expect::Any => None,
    }))
}

/// A part's checksum as S3 writes it.
pub(super) fn checksum(part: Part) -> String {
    BASE64_STANDARD.encode(part.crc32.to_be_bytes())
}

/// The checksum of an object that was joined from `parts`: the CRC32 of theirs, and their number.
pub(super) fn composite_checksum(parts: &[Part]) -> String {
    let checksums = Vec::from_iter(parts.iter().flat_map(|part| part.crc32.to_be_bytes()));
    format!("{}-{}", BASE64_STANDARD.encode(crc32fast::hash(&checksums).to_be_bytes()), parts.len())
}

/// Whether the store has checked `part` against its checksum, which it then repeats.
pub(super) fn confirms(response: &Response, part: Part) -> bool {
    header_of(response, CHECKSUM) == Some(&checksum(part))
}
