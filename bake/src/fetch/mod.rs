//! Downloads, checked and kept in a cache.

mod cache;
mod checksum;
mod credentials;
mod download;
mod prune;
mod usage;

use std::path::{Path, PathBuf};

use anyhow::Result;
use kbake_common::reject;
use url::Url;

pub(crate) use self::cache::{Blob, Cache, fingerprint, key};
pub(crate) use self::checksum::Checksum;
pub(crate) use self::download::Fetcher;
pub use self::prune::{Inventory, Pruning, Tally, prune_cache};

/// Reads a URL that a user gave. The error does not repeat it, as it may hold a password.
pub(crate) fn parse_url(text: &str) -> Result<Url> {
    match Url::parse(text) {
        Ok(url) if ["http", "https"].contains(&url.scheme()) => Ok(url),
        Ok(_) => reject!("the URL is not HTTP"; "start it with http:// or https://"),
        Err(error) => reject!("the URL cannot be read: {error}"; "write it as https://HOST/PATH"),
    }
}

/// `path` below `base`. Unlike `Url::join` it treats `path` as plain names, and keeps the query.
pub(crate) fn join(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.pop_if_empty().extend(path.split('/').filter(|segment| !segment.is_empty()));
    }
    // S3 reads a plus in a path as a space, so apt escapes it too.
    url.set_path(&url.path().replace('+', "%2B"));
    url
}

/// The readable ones of apt's `NAME` and `NAME.d/*.EXTENSION`, in apt's order.
pub(crate) fn apt_files(folder: &Path, name: &str, extensions: &[&str]) -> Vec<(PathBuf, String)> {
    let parts = std::fs::read_dir(folder.join(format!("{name}.d"))).into_iter().flatten().flatten();
    let mut paths: Vec<_> = parts.map(|entry| entry.path()).collect();
    paths.retain(|path| extensions.iter().any(|it| path.extension() == Some(it.as_ref())));
    paths.sort();
    paths.insert(0, folder.join(name));
    let read = |path: PathBuf| crate::data::read_text(&path).ok().map(|text| (path, text));
    paths.into_iter().filter_map(read).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_joined_path_stays_text_and_stays_below_its_base() {
        let base = parse_url("http://example.com/debian/?token=1").unwrap();
        let url = join(&base, "./../pool/g++ a?b#c%.deb");
        assert_eq!(
            url.as_str(),
            "http://example.com/debian/pool/g%2B%2B%20a%3Fb%23c%25.deb?token=1"
        );
    }
}
