//! Uploads in parts, which any machine can resume.
//!
//! S3 does not say which content an unfinished upload is for. So kbake first uploads a *stamp*, a
//! few bytes with the content's digest, under the number of the last part. A later run that finds
//! the same stamp keeps the parts that have arrived. The real last part replaces the stamp at the end.
//!
//! A stamp under a spare part number would be simpler, but Ceph refuses to complete an upload that
//! has an unused part.

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use kbake_common::digest::Digest;
use md5::Md5;
use reqwest::header::HeaderValue;
use sha2::Sha256;

use super::client::S3;
use super::headers;
use super::session::{Parts, Session, StoredPart};
use crate::net::Meter;
use crate::store::Expect;
use crate::store::content::{Content, Part};

/// With 32 parts at once MinIO works a third harder than with 8, and a killed run loses four times as much.
const PARTS_AT_ONCE: usize = 8;

/// Sends the parts that the store lacks, and completes the upload if `key` is as expected.
///
/// `true` means that the store has confirmed the checksum of the whole object.
pub(super) async fn upload(
    s3: &S3,
    key: &str,
    content: &Content,
    expect: &Expect,
    meter: &Meter,
) -> Result<bool> {
    let resumed = resume(s3, key, content).await?;
    // A resumed upload may have been begun with other metadata, so the caller must check the result.
    let is_new = resumed.is_none();
    let (session, stored) = match resumed {
        Some(resumed) => resumed,
        None => begin(s3, key, content).await?,
    };
    // Signing a part costs both sides a SHA-256 of it, a third of their work. A store that has
    // shown that it checks the CRC32 needs no second check.
    let checks_crc32 = s3.checksums && stored.values().any(|part| part.checksum.is_some());

    let (session, stored) = (&session, &stored);
    let send = |number: usize| async move {
        let part = content.parts[number - 1];
        let sent = match stored.get(&number).filter(|kept| kept.size == part.size) {
            Some(kept) if number < content.parts.len() || is_same(kept, content, part).await? => {
                kept.clone()
            }
            _ => {
                let digest = if checks_crc32 {
                    None
                } else {
                    Some(Digest::from_hex(&hash::<Sha256>(content, part).await?)?)
                };
                session.put(number, &content.body, part, digest, meter).await?
            }
        };
        meter.advance(part.size);
        // This is the local checksum, so that the store compares it with its own on completion.
        let checksum = s3.checksums.then(|| headers::checksum(part));
        anyhow::Ok(StoredPart { checksum, ..sent })
    };
    let send_all = async {
        let last = content.parts.len();
        let at_once = PARTS_AT_ONCE.max(s3.transfers.jobs() / 4);
        let mut sent: Vec<_> =
            stream::iter(1..last).map(&send).buffer_unordered(at_once).try_collect().await?;
        sent.sort_by_key(|part| part.part_number);
        sent.push(send(last).await?);
        content.body.ensure_unchanged().map(|()| sent)
    };
    match send_all.await {
        // Another job with the same file may have completed the upload that we shared.
        Err(_) if session.is_gone().await => Ok(false),
        sent => {
            let whole = session.complete(&sent?, expect).await?;
            Ok(is_new && whole == Some(headers::composite_checksum(&content.parts)))
        }
    }
}

/// The stamp for `content`. All stamps have the same length, which tells them from real parts.
fn stamp(s3: &S3, content: &Content) -> Content {
    let (part_size, checksums) = (content.parts[0].size, u8::from(s3.checksums));
    // An upload keeps the encryption that it began with, so a run that wants another starts again.
    let with_header = |digest: Digest, value: &HeaderValue| {
        Digest::of([&digest.as_bytes()[..], value.as_bytes()].concat())
    };
    let digest = s3.encryption.values().fold(content.digest, with_header);
    Content::of_bytes(format!("kbake upload 1 {digest} {part_size:020} {checksums}"))
}

async fn begin<'a>(s3: &'a S3, key: &str, content: &Content) -> Result<(Session<'a>, Parts)> {
    let (session, stamp) = (Session::begin(s3, key, content).await?, stamp(s3, content));
    let (number, meter) = (content.parts.len(), Meter::silent());
    let stored =
        session.put(number, &stamp.body, stamp.parts[0], Some(stamp.digest), &meter).await?;
    Ok((session, [(number, stored)].into()))
}

/// Finds an unfinished upload of `content`, and aborts those of earlier versions of the file.
async fn resume<'a>(
    s3: &'a S3,
    key: &str,
    content: &Content,
) -> Result<Option<(Session<'a>, Parts)>> {
    let (stamp, mut resumed) = (stamp(s3, content), None);
    let mut sessions = Session::unfinished(s3, key).await?;
    sessions.retain(|session| session.key == key);
    for session in sessions {
        let parts = session.parts().await?;
        let Some(last) = parts.values().next_back() else { continue };
        // Once its stamp is replaced, nothing tells which encryption an upload has.
        if is_same(last, &stamp, stamp.parts[0]).await?
            || s3.encryption.is_empty() && is_whole(&parts, content).await?
        {
            resumed.get_or_insert((session, parts));
        } else if last.size == stamp.size {
            s3.transfers.progress().info(&format!("{key} has changed since its upload began"));
            session.abort().await;
        }
    }
    Ok(resumed)
}

/// Whether `stored` is all of `content`, as it is between the last part and the completion.
async fn is_whole(stored: &Parts, content: &Content) -> Result<bool> {
    if !stored.keys().copied().eq(1..=content.parts.len()) {
        return Ok(false);
    }
    for (stored, &part) in stored.values().zip(content.parts.iter()).rev() {
        if !is_same(stored, content, part).await? {
            return Ok(false);
        }
    }
    Ok(true)
}

async fn is_same(stored: &StoredPart, content: &Content, part: Part) -> Result<bool> {
    Ok(stored.size == part.size
        && match &stored.checksum {
            Some(checksum) => *checksum == headers::checksum(part),
            // An ETag is the MD5, unless the bucket encrypts with KMS.
            None => stored.e_tag.trim_matches('"') == hash::<Md5>(content, part).await?,
        })
}

/// A part's hash in hex, for a store that knows no CRC32.
async fn hash<H: sha2::Digest>(content: &Content, part: Part) -> Result<String> {
    Ok(hex::encode(content.hash::<H>(&[part]).await?))
}
