//! HTTP as every transfer uses it: one client set-up, and faults that know whether to retry.

use std::time::Duration;

use anyhow::anyhow;
use reqwest::{ClientBuilder, Response, StatusCode, header};
use url::Url;

use crate::error::Advise;
use crate::retry::Fault;

/// How long a transfer may stand still. There is no limit on a whole transfer.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// A client that follows the proxy variables and trusts the system's CA store or `SSL_CERT_FILE`.
pub fn client() -> ClientBuilder {
    reqwest::Client::builder()
        .user_agent(concat!("kbake/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
}

/// `url` without the parts that can hold a secret.
pub fn redact(url: &Url) -> String {
    let mut url = url.clone();
    // These fail only for URLs that cannot have a user.
    let _ = url.set_username("");
    let _ = url.set_password(None);
    url.set_query(None);
    url.set_fragment(None);
    url.into()
}

/// Sorts a failure to send a request or to read its reply. The result names no URL.
pub fn transport_fault(error: reqwest::Error) -> Fault {
    let hopeless = error.is_builder() || error.is_redirect();
    let stage = if error.is_connect() { "cannot connect" } else { "the connection broke" };
    let error = anyhow::Error::from(error.without_url());
    // The links above the root cause only name the layers of the HTTP stack.
    let error = if hopeless { error } else { anyhow!("{stage}: {}", error.root_cause()) };
    // rustls' error is wrapped in io::Errors whose `source` skips it, so only its text is left.
    if error.chain().any(|cause| cause.to_string().contains("invalid peer certificate")) {
        error.hint("add the server's CA to the system's store, or name it in SSL_CERT_FILE").into()
    } else if hopeless {
        error.into()
    } else {
        Fault::temporary(error.hint("check the address, the network and HTTP(S)_PROXY"))
    }
}

/// Sorts a reply that is not a success.
pub fn status_fault(response: &Response) -> Fault {
    let status = response.status();
    let error = anyhow!("the server answered {status}");
    if !is_temporary(status) {
        return error.into();
    }
    let header = response.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok());
    Fault::Temporary { error, retry_after: header.and_then(retry_after) }
}

fn is_temporary(status: StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 425 | 429 | 500 | 502..=504)
}

/// RFC 9110, 10.2.3: seconds, or a date.
fn retry_after(value: &str) -> Option<Duration> {
    value.parse().map(Duration::from_secs).ok().or_else(|| {
        let until = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(value).ok()?;
        until.duration_since(jiff::Timestamp::now()).try_into().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_redacted() {
        let url = "https://me:secret@example.com:8443/a/b?X-Amz-Signature=secret#secret";
        assert_eq!(redact(&url.parse().unwrap()), "https://example.com:8443/a/b");
    }

    #[test]
    fn retry_after_takes_seconds_or_a_date() {
        assert_eq!(retry_after("3"), Some(Duration::from_secs(3)));
        assert!(retry_after("Tue, 31 Dec 2999 23:59:59 GMT").is_some());
        assert_eq!(retry_after("Fri, 31 Dec 1999 23:59:59 GMT"), None);
        assert_eq!(retry_after("soon"), None);
    }
}
