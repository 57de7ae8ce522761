//! A client for the clouds' REST APIs. It authenticates and retries requests, keeps to the run's
//! transfer limits, and quotes the service's own message when a request is refused.

mod call;
mod refusal;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use async_trait::async_trait;
use bytes::Bytes;
use kbake_common::retry::Fault;
use kbake_common::transfers::Transfers;
use reqwest::header::HeaderMap;
use reqwest::{Request, Response, StatusCode};
use serde::de::DeserializeOwned;

pub(crate) use self::call::{Call, below, endpoint};
pub(crate) use self::refusal::{Refusal, Tolerate};
use super::Http;

/// The limit on a reply's size, far above that of a page of any list.
const LARGEST_REPLY: u64 = 64 << 20;

/// Adds a cloud's credentials to requests.
#[async_trait]
pub(crate) trait Signer: Send + Sync {
    /// This runs inside a retry loop, so it must not call [`Transfers::retry`] itself.
    async fn sign(&self, request: &mut Request) -> Result<(), Fault>;

    /// Discards a cached token that was refused, so that the next request gets a new one.
    async fn discard_token(&self) {}
}

#[derive(Clone)]
pub(crate) struct Rest {
    pub(crate) transfers: Transfers,
    pub(crate) http: Arc<Http>,
    signer: Option<Arc<dyn Signer>>,
}

/// A successful reply, read whole.
pub(crate) struct Reply {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
}

impl Reply {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub(crate) fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.body)
            .context("the reply does not have the form that this API documents")
    }
}

impl Rest {
    /// A client without credentials, for URLs that are signed already or need no signature.
    pub(crate) fn unsigned(transfers: &Transfers) -> Result<Self> {
        let http = Http::new(transfers, &[] as &[&str])?.into();
        Ok(Self { transfers: transfers.clone(), http, signer: None })
    }

    pub(crate) fn signed_by(self, signer: Arc<dyn Signer>) -> Self {
        Self { signer: Some(signer), ..self }
    }

    /// Sends `call`, with retries. If the server refuses it, the error contains a [`Refusal`].
    pub(crate) async fn send(&self, call: Call) -> Result<Reply> {
        let was_refused = AtomicBool::new(false);
        let attempt = || async {
            match self.attempt(&call).await {
                // A token can be revoked before it expires, so the first 401 gets a new token.
                Err(Fault::Permanent(error))
                    if Refusal::status_of(&error) == Some(401)
                        && !was_refused.swap(true, Relaxed) =>
                {
                    if let Some(signer) = &self.signer {
                        signer.discard_token().await;
                    }
                    self.attempt(&call).await
                }
                reply => reply,
            }
        };
        let reply = self.transfers.retry(attempt).await?;
        call.meter.advance(call.metered_bytes);
        Ok(reply)
    }

    /// Sends `call`, with retries, and parses the JSON in the reply.
    pub(crate) async fn json<T: DeserializeOwned>(&self, call: Call) -> Result<T> {
        let request = call.to_string();
        self.send(call).await?.json().context(request)
    }

    /// Sends `call` once, and reads the whole reply.
    pub(crate) async fn attempt(&self, call: &Call) -> Result<Reply, Fault> {
        let response = self.open(call).await?;
        let (status, headers) = (response.status(), response.headers().clone());
        Ok(Reply { status, headers, body: self.http.read(response, LARGEST_REPLY).await? })
    }

    /// Sends `call` once, and returns as soon as the reply's headers have arrived.
    pub(crate) async fn open(&self, call: &Call) -> Result<Response, Fault> {
        let tally = call.meter.tally();
        let (mut request, body) = call.request()?;
        if let Some(signer) = &self.signer {
            signer.sign(&mut request).await?;
        }
        let secrets = refusal::secrets(&request);
        let sent = self.http.send(request, body.map(|body| body.counted(&tally))).await;
        let fault = match sent {
            Ok(response) if response.status().is_success() => return Ok(response),
            Ok(response) => Refusal::read(&self.http, response, &secrets).await,
            Err(fault) => fault,
        };
        Err(fault.map(|error| error.context(call.to_string())))
    }
}
