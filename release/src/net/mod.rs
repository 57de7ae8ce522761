//! The policy that every transfer follows: a bound on requests in flight, a limit on idle time,
//! and retries for temporary faults.

mod body;
mod outages;
mod reader;
mod sockets;

use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, anyhow};
use bytes::Bytes;
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::http::{self, transport_fault};
use kbake_common::progress::Progress;
use kbake_common::reject;
use kbake_common::retry::{self, Fault};
use reqwest::{Certificate, Client, Request, Response, header, redirect};
use tokio::sync::Semaphore;
use url::Url;

pub(crate) use self::body::{Meter, Stream};
use self::outages::Outages;

/// How often in one idle limit a request is looked at.
const LOOKS: u32 = 4;

/// The limits of one run, shared by all of its transfers. Cloning shares them.
#[derive(Clone)]
pub struct Link(Arc<Shared>);

struct Shared {
    jobs: usize,
    slots: Semaphore,
    timeout: Duration,
    progress: Arc<dyn Progress>,
}

impl Link {
    /// At most `jobs` requests at once, each of which may stand still for `timeout`.
    pub fn new(jobs: NonZeroUsize, timeout: Duration, progress: Arc<dyn Progress>) -> Self {
        let jobs = jobs.get().min(Semaphore::MAX_PERMITS);
        Self(Arc::new(Shared { jobs, slots: Semaphore::new(jobs), timeout, progress }))
    }

    pub(crate) fn jobs(&self) -> usize {
        self.0.jobs
    }

    pub(crate) fn progress(&self) -> &dyn Progress {
        &*self.0.progress
    }

    /// Waits for a free slot, and runs `attempt` in it under the retry policy.
    ///
    /// The slot stays taken between attempts, so that a server that is struggling gets less work.
    /// An attempt must therefore never call this in turn.
    pub(crate) async fn retry<T, F>(&self, attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        let _slot = self.0.slots.acquire().await?;
        retry::retry(self.progress(), attempt).await
    }
}

/// Sends single requests over a [`Link`]. It follows no redirect, so no credential does either.
pub(crate) struct Http {
    timeout: Duration,
    authorities: Vec<Certificate>,
    outages: Outages,
    /// For the network and for loopback. Reading the CA store is slow, so each is made on demand.
    clients: [OnceLock<reqwest::Result<Client>>; 2],
}

impl Http {
    /// Trusts the system's CAs, and those in the PEM files `authorities`.
    pub(crate) fn new(link: &Link, authorities: &[impl AsRef<Path>]) -> Result<Self> {
        let mut certificates = Vec::new();
        for path in authorities.iter().map(AsRef::as_ref) {
            match Certificate::from_pem_bundle(&fs_err::read(path).invalid()?) {
                Ok(found) if !found.is_empty() => certificates.extend(found),
                _ => reject!("{} holds no certificate in PEM form", path.display();
                    "convert a binary one with `openssl x509 -inform der -in FILE`"),
            }
        }
        let (outages, clients) = Default::default();
        Ok(Self { timeout: link.0.timeout, authorities: certificates, outages, clients })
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
                let unreachable = reply.as_ref().is_err_and(reqwest::Error::is_connect);
                self.outages.note(server, unreachable, Instant::now());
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

async fn next_chunk(response: &mut Response, timeout: Duration) -> Result<Option<Bytes>, Fault> {
    let chunk = tokio::time::timeout(timeout, response.chunk()).await;
    chunk.map_err(|_| stalled(timeout))?.map_err(transport_fault)
}

fn stalled(timeout: Duration) -> Fault {
    let error = anyhow!("nothing moved for {timeout:?}");
    Fault::temporary(error.hint("check the network, or allow longer pauses with --timeout"))
}

/// The fault of content that changed on its way, which it may not do again.
pub(crate) fn damaged(digest: Digest) -> Fault {
    Fault::temporary(anyhow!("what arrived does not match the digest {digest}"))
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// A header of a reply, if it is there and is text.
pub(crate) fn header_of(response: &Response, name: impl header::AsHeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

/// When to renew a secret that expires at `expiry`, so that no request arrives with a dead one.
pub(crate) fn renewal_time(expiry: SystemTime) -> SystemTime {
    let left = expiry.duration_since(SystemTime::now()).unwrap_or_default();
    expiry - (left / 4).min(Duration::from_secs(60))
}

/// A server's own words, fit to print: one line, with no control character and none of `secrets`.
pub(crate) fn quote<'a>(message: &str, secrets: impl IntoIterator<Item = &'a str>) -> String {
    // AWS goes on, after the first line, to echo the whole request.
    let line = message.trim().lines().next().unwrap_or_default().replace(char::is_control, " ");
    let secrets = secrets.into_iter().filter(|secret| !secret.is_empty());
    let line = secrets.fold(line, |line, secret| line.replace(secret, "***"));
    let words = line.split(' ').map(|word| match word.split_once('?') {
        Some((unsigned, _)) if word.contains("://") => unsigned,
        _ => word,
    });
    words.collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_hold_no_secret() {
        let message = "token abc \x1b[2Jfails at https://cdn.test/blob?sig=1 today\nabc";
        assert_eq!(
            quote(message, ["abc", ""]),
            "token ***  [2Jfails at https://cdn.test/blob today"
        );
    }
}
