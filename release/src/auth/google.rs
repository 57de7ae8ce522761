//! Google's Application Default Credentials, and the URLs of its APIs.

use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use google_cloud_auth::credentials::{Builder, CacheableResource, Credentials};
use kbake_common::error::Advise;
use kbake_common::retry::Fault;
use kbake_common::transfers::{Transfers, stalled};
use reqwest::Request;
use reqwest::header::AUTHORIZATION;
use url::Url;

use crate::environment::variable;
use crate::net::rest::{Rest, Signer, endpoint};

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const REMEDY: &str = "run `gcloud auth application-default login`, or name a key or a workload identity's file in GOOGLE_APPLICATION_CREDENTIALS";

enum Identity {
    Token(String),
    Default(Credentials, Transfers),
}

/// A client with the credentials that Google's own libraries would use. This sends no request yet.
pub(crate) fn client(transfers: &Transfers) -> Result<Rest> {
    let identity = match variable(&["CLOUDSDK_AUTH_ACCESS_TOKEN", "GOOGLE_OAUTH_ACCESS_TOKEN"]) {
        Some(token) => Identity::Token(token),
        None => {
            let built = Builder::default().with_scopes([SCOPE]).build();
            let credentials =
                built.context("cannot read Google's credentials").hint(REMEDY).invalid()?;
            Identity::Default(credentials, transfers.clone())
        }
    };
    Ok(Rest::unsigned(transfers)?.signed_by(Arc::new(identity)))
}

/// The base URL of Google's API `name`, which ends in `path`, unless gcloud's variable overrides it.
pub(crate) fn endpoint_of(name: &str, path: &str) -> Result<Url> {
    let setting = format!("CLOUDSDK_API_ENDPOINT_OVERRIDES_{}", name.to_uppercase());
    let default = || format!("https://{name}.googleapis.com/{path}");
    endpoint(&variable(&[&setting]).unwrap_or_else(default), &setting)
}

#[async_trait]
impl Signer for Identity {
    async fn sign(&self, request: &mut Request) -> Result<(), Fault> {
        match self {
            Self::Token(token) => {
                request.headers_mut().insert(AUTHORIZATION, format!("Bearer {token}").parse()?);
            }
            Self::Default(credentials, transfers) => {
                let limit = transfers.timeout();
                let pending = tokio::time::timeout(limit, credentials.headers(Default::default()));
                let headers = pending.await.map_err(|_| stalled(limit))?.map_err(|error| {
                    let is_temporary = error.is_transient();
                    let error = anyhow::Error::new(error)
                        .context("cannot get an access token from Google")
                        .hint(REMEDY);
                    if is_temporary { Fault::temporary(error) } else { error.into() }
                })?;
                // The other variant, `NotModified`, only comes to a caller who passes earlier headers.
                if let CacheableResource::New { data, .. } = headers {
                    request.headers_mut().extend(data);
                }
            }
        }
        Ok(())
    }
}
