//! Answers a registry's challenge: with the password itself, or with a token for each scope.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use kbake_common::error::Advise;
use kbake_common::http::{is_loopback, redact};
use kbake_common::retry::Fault;
use parking_lot::Mutex;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE};
use reqwest::{Method, Request, Response};
use serde::Deserialize;
use url::{Url, form_urlencoded};

use super::refusal::refusal;
use crate::auth::{Login, Secret};
use crate::net::{Http, renewal_time};
use crate::setting_names::PLAIN_HTTP;

/// The token specification's lifetime for a token that states none.
const DEFAULT_LIFETIME: u32 = 60;

#[derive(Debug, Clone, PartialEq)]
enum Challenge {
    Basic,
    Bearer { realm: Url, service: Option<String> },
}

/// The `Authorization` header for one scope, and when to renew it.
#[derive(Default)]
pub(super) struct Grant {
    pub(super) header: Option<HeaderValue>,
    renew_at: Option<SystemTime>,
    secret: Option<Arc<Secret>>,
}

/// Locked while its grant is fetched, so that many requests ask for one token.
type Slot = Arc<tokio::sync::Mutex<Option<Arc<Grant>>>>;

pub(super) struct Auth {
    pub(super) login: Login,
    http: Arc<Http>,
    plain_http: bool,
    challenge: Mutex<Option<Challenge>>,
    grants: Mutex<HashMap<String, Slot>>,
    /// Every password and token that was sent, to keep them out of messages.
    shown: Mutex<Vec<String>>,
}

impl Auth {
    pub(super) fn new(login: Login, http: &Arc<Http>, plain_http: bool) -> Self {
        let (challenge, grants, shown) = Default::default();
        Self { login, http: http.clone(), plain_http, challenge, grants, shown }
    }

    /// Every token that a server has seen, and could echo in an error.
    pub(super) fn secrets(&self) -> Vec<String> {
        self.shown.lock().clone()
    }

    /// Remembers how `response` asks clients to authenticate, if it does.
    pub(super) fn learn(&self, response: &Response) {
        let headers = response.headers().get_all(WWW_AUTHENTICATE).iter();
        if let Some(challenge) = parse_challenge(headers.filter_map(|value| value.to_str().ok())) {
            *self.challenge.lock() = Some(challenge);
        }
    }

    /// An unexpired grant for `scope`, other than the `refused` one. Spaces separate several scopes.
    pub(super) async fn grant(
        &self,
        scope: &str,
        refused: Option<&Arc<Grant>>,
    ) -> Result<Arc<Grant>, Fault> {
        let Some(challenge) = self.challenge.lock().clone() else {
            return Ok(Arc::default());
        };
        let Challenge::Bearer { realm, service } = challenge else {
            let secret = self.login.secret(refused.and_then(|grant| grant.secret.as_ref())).await?;
            return Ok(Arc::new(Grant {
                header: self.basic(&secret)?,
                renew_at: None,
                secret: Some(secret),
            }));
        };

        let slot = self.grants.lock().entry(scope.into()).or_default().clone();
        let mut slot = slot.lock().await;
        let is_live = |grant: &&Arc<Grant>| {
            grant.renew_at.is_some_and(|time| SystemTime::now() < time)
                && !refused.is_some_and(|refused| Arc::ptr_eq(refused, grant))
        };
        if let Some(grant) = slot.as_ref().filter(is_live) {
            return Ok(grant.clone());
        }
        let grant = self.token(&realm, service.as_deref(), scope).await.map_err(|fault| {
            fault.map(|error| error.context(format!("cannot get a token from {}", redact(&realm))))
        })?;
        Ok(slot.insert(Arc::new(grant)).clone())
    }

    async fn token(&self, realm: &Url, service: Option<&str>, scope: &str) -> Result<Grant, Fault> {
        #[derive(Deserialize)]
        struct Reply {
            token: Option<String>,
            access_token: Option<String>,
            expires_in: Option<u32>,
        }

        if realm.scheme() != "https" && !self.plain_http && !is_loopback(realm) {
            let error = anyhow!("it would carry the credentials over plain HTTP");
            return Err(error
                .hint(format!("if that is meant, name the registry in {PLAIN_HTTP}"))
                .into());
        }
        let ask = async |secret: &Secret| {
            self.http.send(self.token_request(realm, service, scope, secret)?, None).await
        };
        let secret = self.login.secret(None).await?;
        let mut response = ask(&secret).await?;
        if matches!(response.status().as_u16(), 401 | 403) {
            // A credential helper's password can itself be a token that has expired, so ask for it again.
            let reloaded = self.login.secret(Some(&secret)).await?;
            if reloaded != secret {
                response = ask(&reloaded).await?;
            }
        }
        if !response.status().is_success() {
            return Err(refusal(&self.http, response, &self.secrets(), &self.login.advice()).await);
        }

        // The parse error is dropped, since it could quote the token.
        let reply = serde_json::from_slice::<Reply>(&self.http.read(response, 1 << 20).await?).ok();
        let lifetime = reply.as_ref().and_then(|reply| reply.expires_in).filter(|&life| life > 0);
        let lifetime = Duration::from_secs(lifetime.unwrap_or(DEFAULT_LIFETIME).into());
        let mut tokens = reply.into_iter().flat_map(|it| [it.token, it.access_token]).flatten();
        let token = tokens.find(|token| !token.is_empty()).context("the reply holds no token")?;
        let renew_at = Some(renewal_time(SystemTime::now() + lifetime));
        Ok(Grant { header: Some(self.header("Bearer", token)?), renew_at, secret: None })
    }

    fn token_request(
        &self,
        realm: &Url,
        service: Option<&str>,
        scope: &str,
        secret: &Secret,
    ) -> Result<Request> {
        let service = service.map(|service| ("service", service));
        if let Secret::RefreshToken(token) = secret {
            self.remember(token);
            let form = form_urlencoded::Serializer::new(String::new())
                .extend_pairs([("grant_type", "refresh_token"), ("refresh_token", token)])
                .extend_pairs([("client_id", "kbake"), ("scope", scope)].into_iter().chain(service))
                .finish();
            let mut request = Request::new(Method::POST, realm.clone());
            let kind = HeaderValue::from_static("application/x-www-form-urlencoded");
            request.headers_mut().insert(CONTENT_TYPE, kind);
            *request.body_mut() = Some(form.into());
            return Ok(request);
        }
        let mut request = Request::new(Method::GET, realm.clone());
        let scopes = scope.split(' ').map(|scope| ("scope", scope));
        request.url_mut().query_pairs_mut().extend_pairs(scopes.chain(service));
        request.headers_mut().extend(self.basic(secret)?.map(|header| (AUTHORIZATION, header)));
        Ok(request)
    }

    fn basic(&self, secret: &Secret) -> Result<Option<HeaderValue>> {
        let Secret::Password { user, password } = secret else { return Ok(None) };
        self.remember(password);
        self.header("Basic", BASE64_STANDARD.encode(format!("{user}:{password}"))).map(Some)
    }

    fn header(&self, scheme: &str, token: String) -> Result<HeaderValue> {
        self.remember(&token);
        HeaderValue::try_from(format!("{scheme} {token}")).context("the token is not text")
    }

    fn remember(&self, secret: &str) {
        let mut shown = self.shown.lock();
        if !shown.iter().any(|known| known == secret) {
            shown.push(secret.to_owned());
        }
    }
}

/// The challenge to answer among a reply's `WWW-Authenticate` headers. A token beats a password.
fn parse_challenge<'a>(headers: impl Iterator<Item = &'a str>) -> Option<Challenge> {
    let offers = headers.flat_map(|header| http_auth::ChallengeParser::new(header).flatten());
    let known = offers.filter_map(|offer| {
        let value = |name: &str| {
            let (_, value) = offer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?;
            Some(value.to_unescaped())
        };
        match offer.scheme.to_ascii_lowercase().as_str() {
            "basic" => Some(Challenge::Basic),
            "bearer" => {
                let realm = value("realm")?.parse().ok()?;
                Some(Challenge::Bearer { realm, service: value("service") })
            }
            _ => None,
        }
    });
    known.min_by_key(|challenge| *challenge == Challenge::Basic)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_challenge_is_chosen() {
        let parse = |headers: &[&str]| parse_challenge(headers.iter().copied());
        let bearer = r#"bearer Realm="https://a.test/t",scope="repository:a:pull,push",service=s"#;
        let realm = "https://a.test/t".parse().unwrap();
        let expected = Challenge::Bearer { realm, service: Some("s".into()) };
        assert_eq!(parse(&[r#"Basic realm="x""#, bearer]), Some(expected));
        assert_eq!(parse(&["Negotiate", r#"Basic realm="a, b""#]), Some(Challenge::Basic));
        assert_eq!(parse(&[r#"Bearer service="no realm""#]), None);
    }
}
