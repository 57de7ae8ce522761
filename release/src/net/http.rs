//! Sends one request, under the limit on idle time.

use std::net::IpAddr;
use std::path::Path;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use bytes::Bytes;
use kbake_common::error::Advise;
use kbake_common::http::{self, transport_fault};
use kbake_common::retry::Fault;
use kbake_common::transfers::{Transfers, stalled};
use kbake_common::{reject, small_file};
use reqwest::{Certificate, Client, Request, Response, header, redirect};
use url::Url;

use super::outages::{Outages, is_outage};
use super::{Stream, sockets};

/// How often in one idle limit a request is looked at.
const LOOKS: u32 = 4;

/// Sends single requests over a [`Transfers`]. It follows no redirect, so no credential does either.
pub(crate) struct Http {
    timeout: Duration,
    authorities: Vec<Certificate>,
    outages: Outages,
    /// For the network and for loopback. Reading the CA store is slow, so each is made on demand.
    clients: [OnceLock<reqwest::Result<Client>>; 2],
}

impl Http {
    /// Trusts the system's CAs, and those in the PEM files `authorities`.
    pub(crate) fn new(transfers: &Transfers, authorities: &[impl AsRef<Path>]) -> Result<Self> {
        let mut certificates = Vec::new();
        for path in authorities.iter().map(AsRef::as_ref) {
            certificates.extend(read_authorities(path)?.1);
        }
        let (outages, clients) = Default::default();
        Ok(Self { timeout: transfers.timeout(), authorities: certificates, outages, clients })
    }

    fn client(&self, url: &Url) -> Result<&Client> {
        let direct = is_loopback(url);
        let client = self.clients[usize::from(direct)].get_or_init(|| {
            let builder = http::client()
                .redirect(redirect::Policy::none())
                // Only the kernel knows whether the peer still takes what we wrote.
                .tcp_user_timeout(self.timeout)
                .tls_certs_merge(self.authorities.iter().cloned());
            // A proxy's loopback is not ours.
            if direct { builder.no_proxy() } else { builder }.build()
        });
        client.as_ref().map_err(|error| {
            let cause = std::error::Error::source(error).unwrap_or(error);
            anyhow!("cannot set up HTTP: {cause}").hint("check the CA certificates")
        })
    }

    /// Sends `request`, with `body` if there is one, and waits for the head of the reply.
    pub(crate) async fn send(
        &self,
        mut request: Request,
        body: Option<Stream>,
    ) -> Result<Response, Fault> {
        let server = request.url().origin();
        self.outages.check(&server)?;
        let watch = body.map(|body| {
            request.headers_mut().insert(header::CONTENT_LENGTH, body.size().into());
            let (body, watch) = body.watched();
            *request.body_mut() = Some(body);
            watch
        });
        let mut reply = std::pin::pin!(self.client(request.url())?.execute(request));

        let (mut idle_looks, mut sent, mut queues) = (0, 0, None);
        while idle_looks < LOOKS {
            if let Ok(reply) = tokio::time::timeout(self.timeout / LOOKS, &mut reply).await {
                let is_down = !reply.as_ref().is_ok_and(|it| !is_outage(it.status()));
                self.outages.note(server, is_down, Instant::now());
                return reply.map_err(|error| {
                    watch.and_then(|watch| watch.fault()).unwrap_or_else(|| transport_fault(error))
                });
            }
            idle_looks += 1;
            let Some(watch) = &watch else { continue };
            if std::mem::replace(&mut sent, watch.sent()) != sent {
                (idle_looks, queues) = (0, None);
                continue;
            }
            // On a slow link, the socket's buffer can take longer than the limit to drain.
            let now = sockets::unsent();
            if queues.as_ref().is_some_and(|before| *before != now) {
                idle_looks = 0;
            }
            queues = Some(now);
        }
        Err(stalled(self.timeout))
    }

    /// The body of `response`, which should have `size` bytes, under the limit on idle time.
    pub(crate) fn stream(&self, response: Response, size: u64) -> Stream {
        let timeout = self.timeout;
        let chunks = futures_util::stream::try_unfold(response, move |mut response| async move {
            Ok(next_chunk(&mut response, timeout).await?.map(|chunk| (chunk, response)))
        });
        Stream::new(size, chunks)
    }

    /// The body of a reply that is small enough for memory.
    pub(crate) async fn read(&self, mut response: Response, limit: u64) -> Result<Bytes, Fault> {
        let mut bytes = Vec::new();
        while let Some(chunk) = next_chunk(&mut response, self.timeout).await? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() as u64 > limit {
                return Err(anyhow!("the reply is longer than {limit} bytes").into());
            }
        }
        Ok(bytes.into())
    }
}

/// A PEM file, and the certificates in it.
pub(crate) fn read_authorities(path: &Path) -> Result<(Vec<u8>, Vec<Certificate>)> {
    let pem = small_file::read(path).invalid()?;
    match Certificate::from_pem_bundle(&pem) {
        Ok(found) if !found.is_empty() => Ok((pem, found)),
        _ => reject!("{} holds no certificate in PEM form", path.display();
            "convert a binary one with `openssl x509 -inform der -in FILE`"),
    }
}

async fn next_chunk(response: &mut Response, timeout: Duration) -> Result<Option<Bytes>, Fault> {
    let chunk = tokio::time::timeout(timeout, response.chunk()).await;
    chunk.map_err(|_| stalled(timeout))?.map_err(transport_fault)
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}
