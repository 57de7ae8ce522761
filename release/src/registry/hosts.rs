//! The registries of a run, and redirects from one of them to another.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use anyhow::Context;
use kbake_common::reference::canonical_registry;
use kbake_common::retry::Fault;
use kbake_common::transfers::Transfers;
use parking_lot::Mutex;
use reqwest::header::WWW_AUTHENTICATE;
use reqwest::{Request, Response, StatusCode};
use url::{Position, Url};

use super::host::Host;
use crate::auth::paths_with_logins;
use crate::net::{Http, Stream};

pub(super) struct Hosts {
    pub(super) transfers: Transfers,
    http: Arc<Http>,
    plain_http: Vec<String>,
    paths_with_logins: OnceLock<Vec<String>>,
    /// By the scope of their login, since the tokens of two logins must not mix.
    known: Mutex<HashMap<String, Arc<Host>>>,
}

impl Hosts {
    pub(super) fn new(transfers: &Transfers, http: Http, plain_http: Vec<String>) -> Self {
        Self {
            transfers: transfers.clone(),
            http: http.into(),
            plain_http,
            paths_with_logins: OnceLock::new(),
            known: Mutex::default(),
        }
    }

    /// The registry `name`, with the login whose path has the most in common with `repository`.
    pub(super) fn get(&self, name: &str, repository: &str) -> Arc<Host> {
        let full = format!("{name}/{repository}/");
        let paths = self.paths_with_logins.get_or_init(paths_with_logins).iter();
        let covering = paths.filter(|path| full.starts_with(&format!("{path}/")));
        let scope = covering.max_by_key(|path| path.len()).map_or(name, String::as_str);
        let mut known = self.known.lock();
        let host = known.entry(scope.to_owned()).or_insert_with(|| {
            let plain = self.plain_http.iter().any(|host| canonical_registry(host) == name);
            Arc::new(Host::new(name, scope, plain, &self.transfers, &self.http))
        });
        host.clone()
    }

    /// Sends `request` to `host`. If that redirects to a second registry which asks for a login, that
    /// registry gets its own login, and never that of `host`.
    pub(super) async fn send(
        &self,
        host: &Host,
        scope: &str,
        request: Request,
        body: Option<Stream>,
    ) -> Result<Response, Fault> {
        let mut again = request.try_clone().context("the request cannot be repeated")?;
        let response = host.send(scope, request, body).await?;
        let is_challenge = response.status() == StatusCode::UNAUTHORIZED
            && response.headers().contains_key(WWW_AUTHENTICATE);
        let url = response.url();
        let is_elsewhere = is_challenge && again.method().is_safe() && !host.owns(url);
        let Some(repository) = repository_of(url).filter(|_| is_elsewhere) else {
            return Ok(response);
        };
        let name = canonical_registry(&url[Position::BeforeHost..Position::AfterPort]);
        let other = self.get(&name, repository);
        other.url("").await?;
        *again.url_mut() = url.clone();
        other.send(&format!("repository:{repository}:pull"), again, None).await
    }
}

/// The name in `/v2/NAME/manifests/VERSION`, or in the same path for a blob.
fn repository_of(url: &Url) -> Option<&str> {
    url.path().strip_prefix("/v2/")?.rsplitn(3, '/').nth(2)
}
