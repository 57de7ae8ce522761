//! One registry: where it answers, and requests to it that authenticate and follow redirects.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use kbake_common::error::Advise;
use kbake_common::http::{is_loopback, redact};
use kbake_common::reference::DOCKER_HUB;
use kbake_common::retry::Fault;
use kbake_common::transfers::Transfers;
use reqwest::header::{AUTHORIZATION, LOCATION};
use reqwest::{Method, Request, Response, StatusCode};
use tokio::sync::OnceCell;
use url::Url;

use super::refusal::refusal;
use super::tokens::Auth;
use crate::auth::{Ecr, Login};
use crate::net::{Http, Stream, header_of};
use crate::setting_names::{PLAIN_HTTP, REGISTRY_CA};

const MAX_REDIRECTS: usize = 10;

pub(super) struct Host {
    pub(super) name: String,
    pub(super) http: Arc<Http>,
    plain_http: bool,
    base: OnceCell<Url>,
    auth: Auth,
}

impl Host {
    pub(super) fn new(
        name: &str,
        login_scope: &str,
        plain_http: bool,
        transfers: &Transfers,
        http: &Arc<Http>,
    ) -> Self {
        let auth = Auth::new(Login::new(name, login_scope, transfers), http, plain_http);
        let (name, http) = (name.to_owned(), http.clone());
        Self { name, http, plain_http, base: OnceCell::new(), auth }
    }

    /// ECR's own API, if this is an ECR registry and there are AWS credentials for it.
    pub(super) async fn ecr(&self) -> Option<Arc<Ecr>> {
        self.auth.login.ecr().await?.ok()
    }

    /// The URL of `path` under `/v2/`.
    pub(super) async fn url(&self, path: &str) -> Result<Url, Fault> {
        Ok(self.base.get_or_try_init(|| self.discover()).await?.join(path)?)
    }

    /// Finds the scheme that the registry speaks, and which authentication it asks for.
    async fn discover(&self) -> Result<Url, Fault> {
        let host = if self.name == DOCKER_HUB { "registry-1.docker.io" } else { &self.name };
        let [secure, plain] = ["https", "http"].map(|scheme| format!("{scheme}://{host}/v2/"));
        let (secure, plain) = (Url::parse(&secure)?, Url::parse(&plain)?);
        let ping = async |url: &Url| {
            let response = self.http.send(Request::new(Method::GET, url.clone()), None).await;
            let response = response.map_err(|fault| {
                fault.map(|error| error.context(format!("cannot reach {}", self.name)))
            })?;
            self.auth.learn(&response);
            Ok(url.clone())
        };
        if self.plain_http {
            return ping(&plain).await;
        }
        match ping(&secure).await {
            Err(Fault::Temporary { error, .. }) if answered_without_tls(&error) => {
                if is_loopback(&plain) {
                    return ping(&plain).await;
                }
                let error = anyhow!("{} does not speak HTTPS", self.name);
                Err(error.hint(format!("if that is meant, add {PLAIN_HTTP} {}", self.name)).into())
            }
            // Some HTTP servers close the connection at a TLS handshake, so try HTTP. A TLS server answers that with 400.
            Err(fault @ Fault::Temporary { .. }) if is_loopback(&plain) => {
                match self.http.send(Request::new(Method::GET, plain.clone()), None).await {
                    Ok(response) if response.status() != StatusCode::BAD_REQUEST => {
                        self.auth.learn(&response);
                        Ok(plain)
                    }
                    _ => Err(fault),
                }
            }
            Err(Fault::Permanent(error)) => Err(error
                .hint(format!("{REGISTRY_CA} FILE trusts a private CA for this run"))
                .into()),
            reached => reached,
        }
    }

    /// Sends `request` with the right to `scope`. A token that is refused is renewed once.
    pub(super) async fn send(
        &self,
        scope: &str,
        request: Request,
        mut body: Option<Stream>,
    ) -> Result<Response, Fault> {
        let streamed = body.is_some();
        let mut grant = self.auth.grant(scope, None).await?;
        let mut renewed = false;
        loop {
            let response = self.follow(&request, grant.header.as_ref(), body.take()).await?;
            if response.status() != StatusCode::UNAUTHORIZED || !self.owns(response.url()) {
                return Ok(response);
            }
            self.auth.learn(&response);
            if renewed {
                return Ok(response);
            }
            let fresh = self.auth.grant(scope, Some(&grant)).await?;
            if fresh.header == grant.header {
                return Ok(response);
            }
            if streamed {
                return Err(Fault::temporary(anyhow!("the token expired during an upload")));
            }
            (grant, renewed) = (fresh, true);
        }
    }

    /// Sends a request and follows its redirects. Only the registry itself gets `authorization`.
    async fn follow(
        &self,
        original: &Request,
        authorization: Option<&reqwest::header::HeaderValue>,
        mut body: Option<Stream>,
    ) -> Result<Response, Fault> {
        let (mut url, repeatable) = (original.url().clone(), body.is_none());
        for _ in 0..MAX_REDIRECTS {
            if self.base.get().is_some_and(|base| is_downgrade(base, &url)) {
                let error = anyhow!("{} redirected to plain HTTP: {}", self.name, redact(&url));
                return Err(error.hint("have its proxy set X-Forwarded-Proto").into());
            }
            let mut request = original.try_clone().context("the request cannot be repeated")?;
            if let Some(authorization) = authorization.filter(|_| self.owns(&url)) {
                request.headers_mut().insert(AUTHORIZATION, authorization.clone());
            }
            *request.url_mut() = url;
            let response = self.http.send(request, body.take()).await?;
            if !(response.status().is_redirection() && repeatable) {
                return Ok(response);
            }
            url = location(&response)?;
        }
        Err(anyhow!("{} redirects more than {MAX_REDIRECTS} times", self.name).into())
    }

    /// Whether kbake has a login for this registry, and the registry accepts it for `scope`.
    pub(super) async fn accepts_login(&self, scope: &str) -> Result<bool, Fault> {
        let ping = self.send(scope, Request::new(Method::GET, self.url("").await?), None).await?;
        Ok(ping.status().is_success() && self.auth.login.is_in_use().await)
    }

    /// Whether `url` is on this registry, and not on a host that it redirected to.
    pub(super) fn owns(&self, url: &Url) -> bool {
        self.base.get().is_some_and(|base| base.origin() == url.origin())
    }

    /// Turns an error reply into a fault with a remedy.
    pub(super) async fn refusal(&self, response: Response) -> Fault {
        let advice = if self.owns(response.url()) {
            self.auth.login.advice()
        } else {
            format!(
                "{} redirected to {}; check that no proxy or firewall blocks it",
                self.name,
                response.url().origin().ascii_serialization()
            )
        };
        refusal(&self.http, response, &self.auth.secrets(), &advice).await
    }
}

/// The URL in a reply's `Location` header.
pub(super) fn location(response: &Response) -> Result<Url> {
    let location = header_of(response, LOCATION).and_then(|text| response.url().join(text).ok());
    location
        .with_context(|| format!("the registry answered {} with no location", response.status()))
}

fn is_downgrade(base: &Url, url: &Url) -> bool {
    base.scheme() == "https" && url.scheme() != "https" && !(is_loopback(base) && is_loopback(url))
}

/// Whether a server answered the TLS handshake in plain HTTP. reqwest hides rustls' typed error.
fn answered_without_tls(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| cause.to_string().contains("InvalidContentType"))
}
