//! Writes a bbolt database, the key-value file in which containerd keeps its records.
//!
//! containerd's own would hold the times of the bake. This one follows from its content alone.
//! Each bucket is one leaf page, as long as it needs to be, which bbolt splits at its first change.

use std::collections::BTreeMap;
use std::hash::Hasher;

use anyhow::{Context, Result};

const PAGE_SIZE: usize = 4096;
const PAGE_HEADER_SIZE: usize = 16;
const ELEMENT_SIZE: usize = 16;
const MAGIC: u32 = 0xED0C_DAED;
const FORMAT_VERSION: u32 = 2;

/// The kinds of page.
const LEAF: u16 = 0x02;
const META: u16 = 0x04;
const FREE_LIST: u16 = 0x10;
/// The flag of a leaf's element whose value is a bucket.
const BUCKET_ELEMENT: u32 = 0x01;

/// Two meta pages come before it, and the buckets after it.
const FREE_LIST_PAGE: u64 = 2;

/// Values and further buckets, by key.
#[derive(Default)]
pub(super) struct Bucket {
    items: BTreeMap<Vec<u8>, Item>,
    /// The last number that the bucket has handed out as an id.
    sequence: u64,
}

enum Item {
    Value(Vec<u8>),
    Bucket(Bucket),
}

impl Bucket {
    pub(super) fn with_value(mut self, key: impl AsRef<[u8]>, value: impl Into<Vec<u8>>) -> Self {
        self.items.insert(key.as_ref().into(), Item::Value(value.into()));
        self
    }

    pub(super) fn with_bucket(mut self, key: &str, bucket: Self) -> Self {
        self.items.insert(key.into(), Item::Bucket(bucket));
        self
    }

    pub(super) fn with_sequence(self, sequence: u64) -> Self {
        Self { sequence, ..self }
    }

    /// The whole file, with this bucket as its root.
    pub(super) fn into_database(self) -> Result<Vec<u8>> {
        let mut buckets = Vec::new();
        let root = self.append_to(&mut buckets)?;
        let end = next_page(&buckets);
        let free_list = page(FREE_LIST_PAGE, FREE_LIST, 0, &[]);
        Ok([meta_page(0, root, end), meta_page(1, root, end), free_list, buckets].concat())
    }

    /// Appends the pages of this bucket's children and then its own page, whose number it returns.
    fn append_to(self, pages: &mut Vec<u8>) -> Result<u64> {
        let count = self.items.len();
        let (mut elements, mut data) = (Vec::new(), Vec::new());
        for (key, item) in self.items {
            let (flags, value) = match item {
                Item::Value(value) => (0, value),
                Item::Bucket(child) => {
                    let sequence = child.sequence;
                    (BUCKET_ELEMENT, bucket_header(child.append_to(pages)?, sequence))
                }
            };
            // An element stores the position of its key as an offset from the element itself.
            let distance = count * ELEMENT_SIZE - elements.len() + data.len();
            for field in [flags, distance as u32, key.len() as u32, value.len() as u32] {
                elements.extend(field.to_le_bytes());
            }
            data.extend(key.into_iter().chain(value));
        }
        let count = u16::try_from(count).context("there are over 65,535 names or layers")?;
        let number = next_page(pages);
        pages.extend(page(number, LEAF, count, &[elements, data].concat()));
        Ok(number)
    }
}

fn next_page(buckets: &[u8]) -> u64 {
    FREE_LIST_PAGE + 1 + (buckets.len() / PAGE_SIZE) as u64
}

fn bucket_header(page: u64, sequence: u64) -> Vec<u8> {
    [page.to_le_bytes(), sequence.to_le_bytes()].concat()
}

fn meta_page(number: u64, root: u64, end: u64) -> Vec<u8> {
    let (flags, transaction) = (0, number);
    let mut meta = [MAGIC, FORMAT_VERSION, PAGE_SIZE as u32, flags].map(u32::to_le_bytes).concat();
    meta.extend(bucket_header(root, 0));
    meta.extend([FREE_LIST_PAGE, end, transaction].map(u64::to_le_bytes).concat());
    let mut checksum = fnv::FnvHasher::default();
    checksum.write(&meta);
    meta.extend(checksum.finish().to_le_bytes());
    page(number, META, 0, &meta)
}

/// Encodes one page. A body that is too long continues in overflow pages.
fn page(number: u64, kind: u16, count: u16, body: &[u8]) -> Vec<u8> {
    let pages = (PAGE_HEADER_SIZE + body.len()).div_ceil(PAGE_SIZE);
    let overflow = (pages - 1) as u32;
    let mut page = Vec::from(number.to_le_bytes());
    page.extend(kind.to_le_bytes().into_iter().chain(count.to_le_bytes()));
    page.extend(overflow.to_le_bytes());
    page.extend(body);
    page.resize(pages * PAGE_SIZE, 0);
    page
}
