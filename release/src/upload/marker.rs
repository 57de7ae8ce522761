//! Markers such as `stable.txt`: small files that tell users which version to fetch.

use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use kbake_common::digest::Digest;
use kbake_common::fail;
use kbake_common::text::single_value;
use semver::Version;

use super::{Sent, Status};
use crate::net::Meter;
use crate::setting_names::ROLLBACK;
use crate::store::content::Content;
use crate::store::destination::is_key;
use crate::store::{Expect, Store};

/// How many times to try while other jobs move the marker between this job's read and its write.
const MAX_ATTEMPTS: usize = 5;

/// `KEY=VERSION`. The key may start with `../`, to lie above the destination.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Marker {
    key: String,
    text: String,
    version: Version,
}

impl FromStr for Marker {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (key, text) = text.rsplit_once('=').context("write it like stable.txt=v1.32.3")?;
        let key = key.trim_start_matches("./");
        ensure!(is_key(key.trim_start_matches("../")), "{key:?} is not a relative path to a file");
        let version = parse_version(text)
            .with_context(|| format!("{text:?} is not a version like v1.32.3 or v1.33.0-rc.1"))?;
        Ok(Self { key: key.to_owned(), text: text.to_owned(), version })
    }
}

impl Marker {
    pub(super) fn key(&self) -> &str {
        &self.key
    }

    pub(super) fn sent(&self, status: Status) -> Sent {
        let (size, digest) = (self.text.len() as u64, Some(Digest::of(&self.text)));
        Sent { key: self.key.clone(), size, digest, private: false, status }
    }

    /// Moves the marker, but to an older version only with `rollback`. The write is conditional on
    /// the marker being as it was read.
    pub(super) async fn advance(
        &self,
        store: &dyn Store,
        rollback: bool,
        dry_run: bool,
    ) -> Result<Status> {
        let advance = async {
            let content = Content { mutable: true, ..Content::of_bytes(self.text.clone()) };
            let mut status = Status::Present;
            for _ in 0..MAX_ATTEMPTS {
                let expect = match store.read(&self.key).await? {
                    None => Expect::Nothing,
                    Some(small_file) if small_file.bytes.trim_ascii() == self.text.as_bytes() => {
                        return Ok(status);
                    }
                    Some(small_file) => {
                        if !rollback {
                            self.refuse_rollback(&single_value(&small_file.bytes))?;
                        }
                        Expect::Revision(small_file.revision)
                    }
                };
                status = Status::written(expect != Expect::Nothing, dry_run);
                if dry_run {
                    return Ok(status);
                }
                // The next round reads the marker again, and so sees whether this write took effect.
                store.write(&self.key, &content, expect, &Meter::silent()).await?;
            }
            fail!("it keeps changing"; "is another job writing to it?")
        };
        advance.await.with_context(|| format!("cannot move {} to {}", self.key, self.text))
    }

    fn refuse_rollback(&self, current: &str) -> Result<()> {
        match parse_version(current) {
            Some(version) if self.version.cmp_precedence(&version).is_ge() => Ok(()),
            Some(_) => fail!("it says {current}, which is newer"; "{ROLLBACK} moves it backwards"),
            None => fail!("it holds no version to compare with"; "{ROLLBACK} replaces it anyway"),
        }
    }
}

fn parse_version(text: &str) -> Option<Version> {
    text.strip_prefix('v').unwrap_or(text).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_ordered_as_kubernetes_orders_them() {
        let order = [
            "v1.9.11",
            "1.10.0-alpha.0.9+f00",
            "v1.10.0-alpha.0.10+abc",
            "v1.10.0-rc.1",
            "v1.10.0",
        ];
        for [older, newer] in order.array_windows() {
            let marker = |version| format!("stable.txt={version}").parse::<Marker>().unwrap();
            assert!(marker(newer).refuse_rollback(older).is_ok(), "{older} {newer}");
            assert!(marker(older).refuse_rollback(newer).is_err(), "{newer} {older}");
        }
    }

    #[test]
    fn malformed_markers_are_refused() {
        for text in ["stable.txt", "=v1.2.3", "a=", "a=latest", "/a=v1.2.3", "a/../b=v1.2.3"] {
            assert!(text.parse::<Marker>().is_err(), "{text}");
        }
    }
}
