//! Sends single HTTP requests, and gives up on one that stays idle for too long.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use kbake_common::error::Advise;
use kbake_common::http::{self, Clients, transport_fault};
use kbake_common::retry::Fault;
use kbake_common::text::decode_lossy;
use kbake_common::transfers::{Transfers, stalled};
use kbake_common::{reject, small_file};
use reqwest::{Certificate, Request, Response, header};

use super::outages::{Outages, is_outage};
use super::{Stream, sockets};

/// How many times a request is checked for progress within one idle timeout.
const CHECKS: u32 = 4;

/// An HTTP client for stores, registries and clouds. It follows no redirect and makes no retry.
pub(crate) struct Http {
    timeout: Duration,
    clients: Clients,
    outages: Outages,
}

impl Http {
    /// Trusts the system's CAs, and those in the PEM files `authorities`.
    pub(crate) fn new(transfers: &Transfers, authorities: &[impl AsRef<Path>]) -> Result<Self> {
        let mut certificates = Vec::new();
        for path in authorities.iter().map(AsRef::as_ref) {
            certificates.extend(read_authorities(path)?.1);
        }
        let timeout = transfers.timeout();
        Ok(Self {
            timeout,
            clients: Clients::new(timeout, certificates),
            outages: Outages::default(),
        })
    }

    /// Sends `request`, with `body` if there is one, and waits for the reply's headers.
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
        let mut reply = std::pin::pin!(self.clients.for_url(request.url())?.execute(request));

        let (mut idle_checks, mut sent, mut queues) = (0, 0, None);
        while idle_checks < CHECKS {
            if let Ok(reply) = tokio::time::timeout(self.timeout / CHECKS, &mut reply).await {
                let is_down = !reply.as_ref().is_ok_and(|it| !is_outage(it.status()));
                self.outages.note(server, is_down, Instant::now());
                return reply.map_err(|error| {
                    watch.and_then(|watch| watch.fault()).unwrap_or_else(|| transport_fault(error))
                });
            }
            idle_checks += 1;
            let Some(watch) = &watch else { continue };
            if std::mem::replace(&mut sent, watch.sent()) != sent {
                (idle_checks, queues) = (0, None);
                continue;
            }
            // The body has not advanced, but on a slow link the socket may still be sending its buffer.
            let now = sockets::unsent();
            if queues.as_ref().is_some_and(|before| *before != now) {
                idle_checks = 0;
            }
            queues = Some(now);
        }
        Err(stalled(self.timeout))
    }

    /// The body of `response`, which should have `size` bytes, under the limit on idle time.
    pub(crate) fn stream(&self, response: Response, size: u64) -> Stream {
        Stream::new(size, http::chunks(response, self.timeout))
    }

    /// Reads the body of `response` into memory. It fails if that is longer than `limit` bytes.
    pub(crate) async fn read(&self, response: Response, limit: u64) -> Result<Bytes, Fault> {
        Ok(http::read(response, self.timeout, limit).await?.into())
    }
}

/// Reads a PEM file. Returns its bytes and the certificates in it.
pub(crate) fn read_authorities(path: &Path) -> Result<(Vec<u8>, Vec<Certificate>)> {
    let pem = decode_lossy(&small_file::read(path).invalid()?).into_owned().into_bytes();
    match Certificate::from_pem_bundle(&pem) {
        Ok(found) if !found.is_empty() => Ok((pem, found)),
        _ => reject!("{} holds no certificate in PEM form", path.display();
            "convert a binary one with `openssl x509 -inform der -in FILE`"),
    }
}
