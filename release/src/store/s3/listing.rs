//! Finds which keys do not exist by listing the bucket, which takes one request for a thousand keys.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;
use kbake_common::retry::Fault;
use kbake_common::transfers::Transfers;
use reqwest::Method;
use serde::Deserialize;
use url::form_urlencoded;

use super::bucket::{Bucket, Operation};
use crate::store::StoredFile;

/// Pages come one after another, so one is fetched only for each this many keys.
const KEYS_FOR_A_PAGE: usize = 200;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Page {
    #[serde(default)]
    contents: Vec<Object>,
    pub(super) is_truncated: bool,
    pub(super) next_continuation_token: Option<String>,
    encoding_type: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Object {
    key: String,
    #[serde(default)]
    size: u64,
    last_modified: Option<String>,
}

impl Page {
    /// The page's objects, each under its full name in the bucket.
    pub(super) fn files(&self) -> impl Iterator<Item = StoredFile> {
        let is_encoded = self.encoding_type.as_deref() == Some("url");
        self.contents.iter().map(move |object| StoredFile {
            key: if is_encoded { decode(&object.key) } else { object.key.clone() },
            size: object.size,
            written: object.last_modified.as_ref().and_then(|time| time.parse().ok()),
        })
    }
}

/// Those of `keys` that are certainly absent. It is empty if the bucket holds too much to list.
///
/// As the first request of a run, this also finds the bucket's region and proves the credentials.
pub(super) async fn absent(
    transfers: &Transfers,
    bucket: &mut Bucket,
    keys: BTreeSet<String>,
) -> Result<HashSet<String>> {
    let prefix = keys.first().zip(keys.last()).map_or("", |(a, b)| common_prefix(a, b)).to_owned();
    let mut absent = HashSet::from_iter(keys);

    let mut reply = transfers.retry(|| page(bucket, &prefix, None, true)).await?;
    if let Err(region) = reply {
        bucket.move_to(region)?;
        reply = transfers.retry(|| page(bucket, &prefix, None, false)).await?;
    }
    let mut pages_left = absent.len() / KEYS_FOR_A_PAGE;
    while let Ok(listed) = reply {
        for file in listed.files() {
            absent.remove(&file.key);
        }
        if !listed.is_truncated {
            return Ok(absent);
        }
        let Some(token) = listed.next_continuation_token.filter(|_| pages_left > 0) else { break };
        pages_left -= 1;
        reply = transfers.retry(|| page(bucket, &prefix, Some(&token), false)).await?;
    }
    Ok(HashSet::new())
}

/// Fetches a page. If the bucket is in another region and `may_move` is set, returns that region.
pub(super) async fn page(
    bucket: &Bucket,
    prefix: &str,
    token: Option<&str>,
    may_move: bool,
) -> Result<Result<Page, String>, Fault> {
    let mut query = vec![("list-type", "2"), ("encoding-type", "url"), ("prefix", prefix)];
    query.extend(token.map(|token| ("continuation-token", token)));
    match bucket.send(Operation::new(Method::GET, "", &query)).await? {
        Ok(response) => Ok(Ok(bucket.parse(response).await?)),
        Err(refusal) => match bucket.other_region(&refusal).filter(|_| may_move) {
            Some(region) => Ok(Err(region)),
            None => Err(refusal.into_fault("s3:ListBucket")),
        },
    }
}

fn common_prefix<'a>(a: &'a str, b: &str) -> &'a str {
    let shared = a.chars().zip(b.chars()).take_while(|(a, b)| a == b);
    &a[..shared.map(|(shared, _)| shared.len_utf8()).sum()]
}

/// S3 encodes keys as a form's values, with `+` for a space.
fn decode(key: &str) -> String {
    let field = format!("={}", key.replace('&', "%26"));
    form_urlencoded::parse(field.as_bytes()).map(|(_, value)| value).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_cut_and_decoded_by_character() {
        assert_eq!(common_prefix("v1/é", "v1/è"), "v1/");
        assert_eq!(decode("a+b%2Bc=d&e/%C3%A9"), "a b+c=d&e/é");
    }
}
