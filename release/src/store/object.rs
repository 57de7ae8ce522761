//! What objects have in common in every object store.

use std::io::{self, Write};

use anyhow::Result;
use kbake_common::digest::{Digest, Hashing};
use kbake_common::reject;
use kbake_common::retry::Fault;

use crate::net::Stream;

/// The limit of S3, Swift, Google and Azure alike.
const LONGEST_NAME: usize = 1024;

/// The name in a bucket of `key`, which lies under `prefix` unless it starts with `../`.
pub(super) fn locate(prefix: &str, key: &str) -> Result<String> {
    let mut path = Vec::from_iter(prefix.split_terminator('/'));
    for segment in key.split('/') {
        if segment != ".." {
            path.push(segment);
        } else if path.pop().is_none() {
            reject!("{key} would be outside the bucket"; "remove one ../ from it");
        }
    }
    let path = path.join("/");
    if path.len() > LONGEST_NAME {
        reject!("{path} is longer than the store's {LONGEST_NAME} bytes"; "shorten the prefix or the name");
    }
    Ok(path)
}

/// Hashes a download. An object that another tool wrote has no digest in its metadata.
pub(super) async fn digest(mut bytes: Stream) -> Result<Digest, Fault> {
    let mut hasher = Hashing::new(io::sink());
    while let Some(chunk) = bytes.next().await? {
        hasher.write_all(&chunk)?;
    }
    Ok(hasher.digest())
}
