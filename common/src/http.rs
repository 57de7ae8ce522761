//! What all of kbake's HTTP has in common: the client's set-up, reading a body, and sorting errors
//! into those that are worth a retry and those that are not.

use std::net::IpAddr;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Result, anyhow};
use derive_more::{Display, Error};
use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::{Certificate, Client, ClientBuilder, Response, StatusCode, header, redirect};
use url::Url;

use crate::download::Chunks;
use crate::error::Advise;
use crate::retry::Fault;
use crate::transfers::stalled;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// A client that follows the proxy variables and trusts the system's CA store or `SSL_CERT_FILE`.
///
/// It follows no redirect, so a login or a URL's token never reaches another server by accident.
pub fn client() -> ClientBuilder {
    Client::builder()
        .user_agent(concat!("kbake/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .redirect(redirect::Policy::none())
}

/// A [`client`] for other machines, and one for loopback that bypasses any proxy.
///
/// Reading the CA store is slow, so each is made when it is first needed.
pub struct Clients {
    idle_timeout: Duration,
    authorities: Vec<Certificate>,
    remote: OnceLock<reqwest::Result<Client>>,
    loopback: OnceLock<reqwest::Result<Client>>,
}

impl Clients {
    /// The clients trust the CAs in `authorities` as well as the system's.
    pub fn new(idle_timeout: Duration, authorities: Vec<Certificate>) -> Self {
        Self { idle_timeout, authorities, remote: OnceLock::new(), loopback: OnceLock::new() }
    }

    /// The client to request `url` with.
    pub fn for_url(&self, url: &Url) -> Result<&Client> {
        let builder = || {
            // Only the kernel can tell when the server stops accepting what has been sent to it.
            client().tcp_user_timeout(self.idle_timeout).tls_certs_merge(self.authorities.clone())
        };
        let client = if is_loopback(url) {
            self.loopback.get_or_init(|| builder().no_proxy().build())
        } else {
            self.remote.get_or_init(|| builder().build())
        };
        client.as_ref().map_err(|error| {
            let cause = std::error::Error::source(error).unwrap_or(error);
            anyhow!("cannot set up HTTP: {cause}").hint("check the CA certificates")
        })
    }
}

/// Whether `url` is on this machine.
pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// The body of `response`. It fails if no data arrives for `idle_timeout`.
pub fn chunks(response: Response, idle_timeout: Duration) -> Chunks {
    let chunks = stream::try_unfold(response, move |mut response| async move {
        let chunk = tokio::time::timeout(idle_timeout, response.chunk()).await;
        let chunk = chunk.map_err(|_| stalled(idle_timeout))?.map_err(transport_fault)?;
        Ok(chunk.map(|chunk| (chunk, response)))
    });
    chunks.boxed()
}

/// Reads the body of `response` into memory. It fails if that is longer than `limit` bytes.
pub async fn read(
    response: Response,
    idle_timeout: Duration,
    limit: u64,
) -> Result<Vec<u8>, Fault> {
    let mut chunks = chunks(response, idle_timeout);
    let mut body = Vec::new();
    while let Some(chunk) = chunks.try_next().await? {
        body.extend_from_slice(&chunk);
        if body.len() as u64 > limit {
            return Err(anyhow!("the reply is longer than {limit} bytes").into());
        }
    }
    Ok(body)
}

/// `url` without the parts that can hold a secret.
pub fn redact(url: &Url) -> String {
    let mut url = url.clone();
    // These calls fail only for a kind of URL that cannot hold a login.
    let _ = url.set_username("");
    let _ = url.set_password(None);
    url.set_query(None);
    url.set_fragment(None);
    url.into()
}

/// The fault for a request that could not be sent, or whose reply could not be read.
///
/// It leaves out the URL, which may hold a secret.
pub fn transport_fault(error: reqwest::Error) -> Fault {
    let is_malformed = error.is_builder();
    let stage = if error.is_connect() { "cannot connect" } else { "the connection broke" };
    let error = anyhow::Error::from(error.without_url());
    // Show only the root cause: the errors around it just name the layers of the HTTP stack.
    let error = if is_malformed { error } else { anyhow!("{stage}: {}", error.root_cause()) };
    // Match on the text: rustls' error is inside an `io::Error`, which hides its type.
    if error.chain().any(|cause| cause.to_string().contains("invalid peer certificate")) {
        error.hint("add the server's CA to the system's store, or name it in SSL_CERT_FILE").into()
    } else if is_malformed {
        error.into()
    } else {
        Fault::temporary(error.hint("check the address, the network and HTTP(S)_PROXY"))
    }
}

/// The error for a reply whose status is not a success.
#[derive(Debug, Display, Error)]
#[display("the server answered {_0}")]
pub struct StatusError(#[error(not(source))] pub StatusCode);

/// The fault for a reply that is not a success. It is temporary if the status invites a retry.
pub fn status_fault(response: &Response) -> Fault {
    let status = response.status();
    let error = anyhow::Error::new(StatusError(status));
    if !is_temporary(status) {
        return error.into();
    }
    let header = response.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok());
    Fault::Temporary { error, retry_after: header.and_then(retry_after) }
}

fn is_temporary(status: StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 425 | 429 | 500 | 502..=504)
}

/// Parses a `Retry-After` header, which holds seconds or a date (RFC 9110, 10.2.3).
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
