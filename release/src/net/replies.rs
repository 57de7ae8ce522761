//! Reads a server's replies.

use std::time::{Duration, SystemTime};

use anyhow::anyhow;
use itertools::Itertools;
use kbake_common::digest::Digest;
use kbake_common::retry::Fault;
use reqwest::{Response, header};

/// The fault for content that does not match its digest. It is temporary, as the network may be the
/// cause.
pub(crate) fn damaged(digest: Digest) -> Fault {
    Fault::temporary(anyhow!("what arrived does not match the digest {digest}"))
}

/// A header of a reply, if it is there and is text.
pub(crate) fn header_of(response: &Response, name: impl header::AsHeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

/// When to renew a token that expires at `expiry`: early enough that no request arrives with an
/// expired one.
pub(crate) fn renewal_time(expiry: SystemTime) -> SystemTime {
    let left = expiry.duration_since(SystemTime::now()).unwrap_or_default();
    expiry - (left / 4).min(Duration::from_secs(60))
}

/// Makes a server's error message safe to print. It keeps the first line, and removes control
/// characters, `secrets` and the queries of URLs.
pub(crate) fn quote<'a>(message: &str, secrets: impl IntoIterator<Item = &'a str>) -> String {
    // Keep only the first line: after it, AWS echoes the whole request.
    let line = message.trim().lines().next().unwrap_or_default().replace(char::is_control, " ");
    let secrets = secrets.into_iter().filter(|secret| !secret.is_empty());
    let line = secrets.fold(line, |line, secret| line.replace(secret, "***"));
    let mut words = line.split(' ').map(|word| match word.split_once('?') {
        Some((unsigned, _)) if word.contains("://") => unsigned,
        _ => word,
    });
    words.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_hold_no_secret() {
        let message = "token abc \x1b[2Jfails at https://cdn.test/blob?sig=1 today\nabc";
        assert_eq!(
            quote(message, ["abc", ""]),
            "token ***  [2Jfails at https://cdn.test/blob today"
        );
    }
}
