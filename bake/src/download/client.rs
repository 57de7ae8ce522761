//! Sends a bake's GET requests: it adds the host's logins, follows redirects and insists on HTTPS.

use anyhow::{Context, Result, anyhow};
use kbake_common::error::Advise;
use kbake_common::http::{Clients, is_loopback, redact, status_fault, transport_fault};
use kbake_common::retry::Fault;
use kbake_common::transfers::{Transfers, stalled};
use kbake_common::{fail, reject};
use reqwest::{Response, header};
use url::Url;

use super::credentials::Credentials;
use crate::host::Environment;

const MAX_REDIRECTS: usize = 10;

/// What shows that a download has not been tampered with.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Proof {
    /// A signature or a known digest, so it may travel over plain HTTP.
    Content,
    /// Only the connection, which must therefore be HTTPS or stay on this machine.
    Connection,
}

pub(super) struct Client {
    clients: Clients,
    credentials: Credentials,
    transfers: Transfers,
}

impl Client {
    pub(super) fn new(environment: &Environment, transfers: &Transfers) -> Self {
        Self {
            clients: Clients::new(transfers.timeout(), Vec::new()),
            credentials: Credentials::load(&environment.apt_folder, environment.netrc.as_deref()),
            transfers: transfers.clone(),
        }
    }

    /// Requests `url` from the byte `offset` on. Returns `None` if the server has no such file.
    pub(super) async fn get(
        &self,
        url: &Url,
        offset: u64,
        proof: Proof,
    ) -> Result<Option<Response>, Fault> {
        let response = self.follow_redirects(url, offset, proof).await?;
        match response.status().as_u16() {
            200..300 => Ok(Some(response)),
            416 if offset > 0 => Ok(Some(response)),
            404 | 410 => Ok(None),
            // A public bucket that may not be listed answers 403 for a file that it lacks.
            403 if url.query().is_none() && is_bucket(&response) => Ok(None),
            401 | 403 => Err(status_fault(&response).map(|error| {
                error.hint(
                    "if it needs a login, put one in /etc/apt/auth.conf.d or ~/.netrc; \
                     to send it over plain HTTP, write `machine http://HOST`",
                )
            })),
            _ => Err(status_fault(&response)),
        }
    }

    async fn follow_redirects(
        &self,
        url: &Url,
        offset: u64,
        proof: Proof,
    ) -> Result<Response, Fault> {
        if proof == Proof::Connection {
            require_https(url)?;
        }
        let mut url = url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send(&url, offset).await?;
            let location = response.headers().get(header::LOCATION);
            let Some(location) = location.filter(|_| response.status().is_redirection()) else {
                return Ok(response);
            };
            let next = url.join(&String::from_utf8_lossy(location.as_bytes()));
            let mut next = next.context("the server redirects to something that is not a URL")?;
            if proof == Proof::Connection {
                require_https_redirect(&url, &next)?;
            }
            // A login in the URL goes with a redirect only to the same server.
            if next.origin() == url.origin() && next.username().is_empty() {
                let _ = next.set_username(url.username());
                let _ = next.set_password(url.password());
            }
            url = next;
        }
        Err(anyhow!("the server redirects more than {MAX_REDIRECTS} times").into())
    }

    async fn send(&self, url: &Url, offset: u64) -> Result<Response, Fault> {
        self.transfers.progress().detail(&format!("GET {}", redact(url)));
        let mut request = self.clients.for_url(url)?.get(url.clone());
        // reqwest itself sends a login that is written in the URL.
        if let Some(login) = self.credentials.find(url).filter(|_| url.username().is_empty()) {
            request = request.basic_auth(&login.user, Some(&login.password));
        }
        if offset > 0 {
            request = request.header(header::RANGE, format!("bytes={offset}-"));
        }
        let timeout = self.transfers.timeout();
        let response = tokio::time::timeout(timeout, request.send()).await;
        response.map_err(|_| stalled(timeout))?.map_err(transport_fault)
    }
}

const USE_HTTPS: &str = "use HTTPS, or state a Kubernetes tarball's digest as URL#sha256=HEX";

fn require_https(url: &Url) -> Result<()> {
    if url.scheme() != "https" && !is_loopback(url) {
        reject!("it would come over plain HTTP, and no signature or known digest covers it"; "{USE_HTTPS}");
    }
    Ok(())
}

/// Allows a redirect to HTTPS, or from one plain HTTP server on loopback to another.
fn require_https_redirect(from: &Url, to: &Url) -> Result<()> {
    let stays_on_loopback = from.scheme() == "http" && is_loopback(to);
    if to.scheme() != "https" && !stays_on_loopback {
        fail!(
            "the server redirects to plain HTTP, at {}, and no signature or known digest covers the file", redact(to);
            "{USE_HTTPS}"
        );
    }
    Ok(())
}

/// Whether the reply is from S3 or a store like it, from CloudFront, or from Google Cloud Storage.
fn is_bucket(response: &Response) -> bool {
    ["x-amz-request-id", "x-amz-cf-id", "x-guploader-uploadid"]
        .iter()
        .any(|&name| response.headers().contains_key(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unverified_download_is_never_redirected_down_to_http() {
        let cases = [
            ("https://a.test", "https://b.test", true),
            ("https://a.test", "http://a.test", false),
            ("https://a.test", "http://127.0.0.1", false),
            ("http://localhost", "http://[::1]:8080", true),
            ("http://localhost", "https://a.test", true),
            ("http://localhost", "http://localhost.a.test", false),
        ];
        for (from, to, is_allowed) in cases {
            let result = require_https_redirect(&from.parse().unwrap(), &to.parse().unwrap());
            assert_eq!(result.is_ok(), is_allowed, "{from} to {to}");
        }
    }
}
