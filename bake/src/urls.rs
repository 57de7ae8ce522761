//! URLs that users give, and the paths below them.

use anyhow::Result;
use kbake_common::reject;
use url::Url;

/// Reads a URL that a user gave. The error does not repeat it, as it may hold a password.
pub(crate) fn parse_url(text: &str) -> Result<Url> {
    match Url::parse(text) {
        Ok(url) if ["http", "https"].contains(&url.scheme()) => Ok(url),
        Ok(_) => reject!("the URL is not HTTP"; "start it with http:// or https://"),
        Err(error) => reject!("the URL cannot be read: {error}"; "write it as https://HOST/PATH"),
    }
}

/// The URL of `path` below `base`. Unlike `Url::join`, it escapes `path`, ignores `..` and keeps
/// the query.
pub(crate) fn join(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.pop_if_empty().extend(path.split('/').filter(|segment| !segment.is_empty()));
    }
    // S3 reads a plus in a path as a space, so apt escapes it too.
    url.set_path(&url.path().replace('+', "%2B"));
    url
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
