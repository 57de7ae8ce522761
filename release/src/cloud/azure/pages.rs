//! Sends the pages of a VHD that hold data. A new page blob reads as zeros everywhere else.

use std::ops::Range;

use anyhow::Result;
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
use crate::net::rest::Rest;
use crate::store::azure::blob_call;
use crate::store::content::{Body, Content};

const PAGE: usize = 512;
/// The length of the footer that follows the disk in a VHD.
pub(super) const FOOTER: u64 = 512;
/// The most that Azure takes in one request.
const CHUNK: u64 = 4 * MIB;
/// Shorter runs of zeros are sent along with the data around them, which saves requests.
const SHORTEST_GAP: usize = 256 << 10;
const CHUNKS_AT_ONCE: usize = 16;

#[derive(Deserialize)]
struct PageList {
    #[serde(default, rename = "PageRange")]
    ranges: Vec<PageRange>,
}

/// `end` is the offset of the range's last byte.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct PageRange {
    start: u64,
    end: u64,
}

/// Consecutive pages that go in one request.
struct Pages {
    start: u64,
    bytes: Bytes,
    md5: String,
}

impl Pages {
    fn new(start: u64, bytes: Bytes) -> Self {
        Self { start, md5: BASE64_STANDARD.encode(Md5::digest(&bytes)), bytes }
    }
}

struct Blob<'a> {
    rest: Rest,
    /// It is signed, so requests need no other credentials.
    url: &'a Url,
    /// What an earlier run has sent.
    stored: Vec<PageRange>,
    meter: Meter,
}

/// Sends what the page blob at `url` lacks of `vhd`. If `blob_size` is larger, the disk grows to fill it.
pub(super) async fn upload(
    transfers: &Transfers,
    url: &Url,
    vhd: &Content,
    blob_size: u64,
    name: &str,
) -> Result<()> {
    let rest = Rest::unsigned(transfers)?;
    let disk_end = vhd.size - FOOTER;
    let meter = Meter::new(transfers.progress(), &format!("Uploading {name}"), disk_end);
    // The storage accounts behind upload disks support only part of the blob API. If the list
    // cannot be had, for whatever reason, everything is sent.
    let stored = stored_ranges(&rest, url).await.unwrap_or_default();
    let blob = Blob { rest, url, stored, meter };

    let starts = (0..disk_end).step_by(CHUNK as usize);
    let sends = starts.map(|start| blob.send_chunk(vhd, start..disk_end.min(start + CHUNK)));
    stream::iter(sends).buffer_unordered(CHUNKS_AT_ONCE).try_collect::<()>().await?;
    let mut footer = read(&vhd.body, &(disk_end..vhd.size))?;
    set_disk_size(&mut footer, blob_size - FOOTER);
    vhd.body.ensure_unchanged()?;
    // The footer goes last. Azure refuses a VHD without one, so a partial upload never becomes a disk.
    blob.send(Pages::new(blob_size - FOOTER, footer.into())).await
}

async fn stored_ranges(rest: &Rest, url: &Url) -> Result<Vec<PageRange>> {
    let reply = rest.send(blob_call(Method::GET, url.clone()).query("comp", "pagelist")).await?;
    Ok(quick_xml::de::from_reader::<_, PageList>(&*reply.body)?.ranges)
}

/// Writes `size` into a VHD's footer, as the original and the current size, and corrects its checksum.
fn set_disk_size(footer: &mut [u8], size: u64) {
    const SIZES: Range<usize> = 40..56;
    const CHECKSUM: Range<usize> = 64..68;
    footer[SIZES].copy_from_slice([size.to_be_bytes(); 2].as_flattened());
    footer[CHECKSUM].fill(0);
    let sum: u32 = footer.iter().map(|&byte| u32::from(byte)).sum();
    footer[CHECKSUM].copy_from_slice(&(!sum).to_be_bytes());
}

impl Blob<'_> {
    async fn send_chunk(&self, vhd: &Content, chunk: Range<u64>) -> Result<()> {
        let body = vhd.body.clone();
        let length = chunk.end - chunk.start;
        let read_data = move || {
            let bytes = Bytes::from(read(&body, &chunk)?);
            let pages =
                |run: Range<usize>| Pages::new(chunk.start + run.start as u64, bytes.slice(run));
            Ok(Vec::from_iter(data_runs(&bytes).into_iter().map(pages)))
        };
        for pages in blocking(read_data).await? {
            self.send(pages).await?;
        }
        self.meter.advance(length);
        Ok(())
    }

    /// Sends `pages`, unless an earlier run has.
    async fn send(&self, Pages { start, bytes, md5 }: Pages) -> Result<()> {
        let last = start + bytes.len() as u64 - 1;
        if self.stored.iter().any(|range| range.start <= start && last <= range.end) {
            return Ok(());
        }
        let call = blob_call(Method::PUT, self.url.clone())
            .query("comp", "page")
            .header("x-ms-page-write", "update")
            .header("x-ms-range", format!("bytes={start}-{last}"))
            .header("content-md5", md5);
        self.rest.send(call.bytes(bytes)).await.map(drop)
    }
}

fn read(body: &Body, range: &Range<u64>) -> Result<Vec<u8>> {
    let Body::File(file, _) = body else { unreachable!("a disk is always read from a file") };
    let mut bytes = vec![0; (range.end - range.start) as usize];
    sparse::read_at(file, &mut bytes, range.start)?;
    Ok(bytes)
}

/// The ranges of `bytes` that must be sent, in whole pages.
fn data_runs(bytes: &[u8]) -> Vec<Range<usize>> {
    let mut runs = Vec::<Range<usize>>::new();
    for (index, page) in bytes.chunks(PAGE).enumerate().filter(|(_, page)| **page != [0; PAGE]) {
        let start = index * PAGE;
        match runs.last_mut() {
            Some(run) if start - run.end < SHORTEST_GAP => run.end = start + page.len(),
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
        let mut bytes = vec![0; CHUNK as usize];
        assert!(data_runs(&bytes).is_empty());
        for at in [513, 9000, CHUNK as usize - 1] {
            bytes[at] = 1;
        }
        assert_eq!(data_runs(&bytes), [512..9216, CHUNK as usize - 512..CHUNK as usize]);
    }
}
