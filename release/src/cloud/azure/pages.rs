//! Sends the pages of a VHD that are not all zeros. A new disk reads as zeros everywhere else.

use std::ops::Range;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use kbake_common::size::MIB;
use kbake_common::sparse;
use kbake_common::task::blocking;
use kbake_common::transfers::Transfers;
use md5::{Digest, Md5};
use reqwest::Method;
use serde::Deserialize;
use url::Url;

use crate::net::Meter;
use crate::net::rest::{Rest, Tolerate};
use crate::store::azure::call;
use crate::store::content::{Body, Content};

const PAGE: u64 = 512;
/// The most that one call takes.
const STRETCH: u64 = 4 * MIB;
/// A stretch is split where it has this many zeros in a row.
const GAP: usize = 256 << 10;
const STRETCHES_AT_ONCE: usize = 16;

#[derive(Default, Deserialize)]
struct PageList {
    #[serde(default, rename = "PageRange")]
    ranges: Vec<PageRange>,
}

/// Its end is its last byte.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct PageRange {
    start: u64,
    end: u64,
}

struct Blob<'a> {
    rest: Rest,
    /// It carries its own signature.
    url: &'a Url,
    stored: Vec<PageRange>,
    meter: Meter,
}

/// Sends what the page blob at `url` lacks of `vhd`.
pub(super) async fn upload(
    transfers: &Transfers,
    url: &Url,
    vhd: &Content,
    name: &str,
) -> Result<()> {
    let rest = Rest::unsigned(transfers)?;
    // If the list may not be read, everything is sent.
    let listed = rest
        .send(call(Method::GET, url.clone()).query("comp", "pagelist"))
        .await
        .tolerate(&[403])?;
    let stored =
        listed.map(|reply| quick_xml::de::from_reader::<_, PageList>(&*reply.body)).transpose();
    let stored = stored.context("cannot read the list of pages")?.unwrap_or_default().ranges;
    let meter = Meter::new(transfers.progress(), &format!("Uploading {name}"), vhd.size);
    let blob = Blob { rest, url, stored, meter };

    let footer = vhd.size - PAGE;
    let sends = (0..footer)
        .step_by(STRETCH as usize)
        .map(|start| blob.send(vhd, start..footer.min(start + STRETCH)));
    stream::iter(sends).buffer_unordered(STRETCHES_AT_ONCE).try_collect::<()>().await?;
    vhd.body.ensure_unchanged()?;
    // Azure finishes no upload that lacks the footer, so one that was cut short never becomes a disk.
    blob.send(vhd, footer..vhd.size).await
}

impl Blob<'_> {
    async fn send(&self, vhd: &Content, stretch: Range<u64>) -> Result<()> {
        let (body, length) = (vhd.body.clone(), stretch.end - stretch.start);
        for (start, bytes, md5) in blocking(move || read(&body, stretch)).await? {
            let last = start + bytes.len() as u64 - 1;
            if self.stored.iter().any(|it| it.start <= start && last <= it.end) {
                continue;
            }
            let put = call(Method::PUT, self.url.clone())
                .query("comp", "page")
                .header("x-ms-page-write", "update");
            let put = put
                .header("x-ms-range", format!("bytes={start}-{last}"))
                .header("content-md5", md5);
            self.rest.send(put.bytes(bytes)).await?;
        }
        self.meter.advance(length);
        Ok(())
    }
}

/// The start, the bytes and the MD5 of each run of pages in `stretch` that is to be sent.
fn read(body: &Body, stretch: Range<u64>) -> Result<Vec<(u64, Bytes, String)>> {
    let Body::File(file, _) = body else { unreachable!("a disk is a file") };
    let mut bytes = vec![0; (stretch.end - stretch.start) as usize];
    sparse::read_at(file, &mut bytes, stretch.start)?;
    let bytes = Bytes::from(bytes);
    let describe = |run: Range<usize>| {
        let md5 = BASE64_STANDARD.encode(Md5::digest(&bytes[run.clone()]));
        (stretch.start + run.start as u64, bytes.slice(run), md5)
    };
    Ok(runs(&bytes).into_iter().map(describe).collect())
}

fn runs(bytes: &[u8]) -> Vec<Range<usize>> {
    const ZEROS: [u8; PAGE as usize] = [0; PAGE as usize];
    let mut runs = Vec::<Range<usize>>::new();
    for (index, page) in bytes.chunks(ZEROS.len()).enumerate().filter(|(_, page)| **page != ZEROS) {
        let start = index * ZEROS.len();
        match runs.last_mut() {
            Some(run) if start - run.end < GAP => run.end = start + page.len(),
            _ => runs.push(start..start + page.len()),
        }
    }
    runs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_are_whole_pages_and_bridge_only_short_gaps() {
        let mut bytes = vec![0; STRETCH as usize];
        assert!(runs(&bytes).is_empty());
        for at in [513, 9000, STRETCH as usize - 1] {
            bytes[at] = 1;
        }
        assert_eq!(runs(&bytes), [512..9216, STRETCH as usize - 512..STRETCH as usize]);
    }
}
