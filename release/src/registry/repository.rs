//! The calls on one repository. Each is a single attempt, for the caller to retry.

use std::sync::Arc;

use anyhow::anyhow;
use bytes::Bytes;
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::oci::{Descriptor, Document};
use kbake_common::reference::Reference;
use kbake_common::retry::Fault;
use kbake_common::transfers::Transfers;
use oci_distribution::manifest::{
    IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE,
};
use reqwest::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, HeaderName, LINK, RANGE};
use reqwest::{Method, Request, Response, StatusCode};
use url::Url;

use super::host::{Host, location};
use super::hosts::Hosts;
use crate::net::{Stream, damaged, header_of};
use crate::setting_names::PLATFORM;

/// The size up to which the distribution specification asks everyone to take a manifest.
const LONGEST_MANIFEST: u64 = 4 << 20;
const MAX_PAGES: usize = 100;
const MANIFEST_TYPES: [&str; 4] = [
    OCI_IMAGE_INDEX_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE,
    IMAGE_MANIFEST_LIST_MEDIA_TYPE,
    IMAGE_MANIFEST_MEDIA_TYPE,
];

/// The access that a repository's token must grant.
#[derive(Clone, Copy)]
pub(crate) enum Intent {
    Pull,
    Push,
}

#[derive(Clone)]
pub(crate) struct Repository {
    hosts: Arc<Hosts>,
    host: Arc<Host>,
    name: String,
    scope: String,
}

impl Repository {
    pub(super) fn new(hosts: &Arc<Hosts>, reference: &Reference, intent: Intent) -> Self {
        let name = reference.repository();
        let host = hosts.get(reference.registry(), name);
        let actions = match intent {
            Intent::Pull => "pull",
            Intent::Push => "pull,push",
        };
        let scope = format!("repository:{name}:{actions}");
        Self { hosts: hosts.clone(), host, name: name.to_owned(), scope }
    }

    /// The run's limits, under which the caller retries.
    pub(crate) fn transfers(&self) -> &Transfers {
        &self.hosts.transfers
    }

    pub(crate) fn registry(&self) -> &str {
        &self.host.name
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// The digest of a tag or digest, if it is there. Docker Hub does not count this as a pull.
    pub(crate) async fn resolve(&self, version: &str) -> Result<Option<Digest>, Fault> {
        let request = self.manifest_request(Method::HEAD, version).await?;
        let response = self.send(request, None).await?;
        match (response.status(), declared_digest(&response)) {
            _ if self.says_absent(&response).await? => Ok(None),
            (StatusCode::OK, Some(digest)) => Ok(Some(digest)),
            (status, _) if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                Err(self.host.refusal(response).await)
            }
            // The reply to HEAD had no digest and has no body, so GET the manifest or the error.
            _ => Ok(Some(Digest::of(self.manifest(version).await?))),
        }
    }

    /// Whether `response` means that the image is not there.
    ///
    /// For a repository that does not exist yet, Quay and Docker Hub answer 401 and Artifactory 403.
    /// If such a reply is a real refusal, the push or pull that follows is refused too.
    async fn says_absent(&self, response: &Response) -> Result<bool, Fault> {
        Ok(match response.status().as_u16() {
            404 => true,
            401 | 403 => {
                self.host.ecr().await.is_none()
                    && Box::pin(self.host.accepts_login(&self.scope)).await?
            }
            _ => false,
        })
    }

    /// The pages of the list of what refers to `subject`, or `None` if the registry keeps none.
    pub(crate) async fn referrers(&self, subject: Digest) -> Result<Option<Vec<Bytes>>, Fault> {
        let mut next = Some(self.host.url(&format!("./{}/referrers/{subject}", self.name)).await?);
        let mut pages = Vec::new();
        while let Some(url) = next {
            let response = self.send(Request::new(Method::GET, url), None).await?;
            // The specification says 404, and some registries that lack the call say otherwise.
            let lacks_the_call = matches!(response.status().as_u16(), 400..=406 | 501);
            if lacks_the_call && pages.is_empty() {
                return Ok(None);
            }
            if !response.status().is_success() {
                return Err(self.host.refusal(response).await);
            }
            if pages.len() == MAX_PAGES {
                return Err(anyhow!("its referrers pass the limit of {MAX_PAGES} pages").into());
            }
            next = next_page(&response);
            pages.push(self.host.http.read(response, LONGEST_MANIFEST).await?);
        }
        Ok(Some(pages))
    }

    /// A manifest's exact bytes.
    pub(crate) async fn manifest(&self, version: &str) -> Result<Bytes, Fault> {
        let response =
            self.expect(self.manifest_request(Method::GET, version).await?, None).await?;
        // A signed schema 1 manifest is not what its digest covers. It is refused when parsed.
        let signed = header_of(&response, CONTENT_TYPE).is_some_and(|it| it.contains("prettyjws"));
        let expected = version.parse().ok().or(declared_digest(&response)).filter(|_| !signed);
        let bytes = self.host.http.read(response, LONGEST_MANIFEST).await?;
        match expected {
            Some(digest) if digest != Digest::of(&bytes) => Err(damaged(digest)),
            _ => Ok(bytes),
        }
    }

    /// Stores a manifest's exact bytes under a tag or its digest, and checks what was stored.
    pub(crate) async fn put_manifest(
        &self,
        version: &str,
        manifest: &Descriptor,
        bytes: Bytes,
    ) -> Result<(), Fault> {
        let mut request = self.request(Method::PUT, &format!("manifests/{version}")).await?;
        set(&mut request, CONTENT_TYPE, &manifest.media_type)?;
        *request.body_mut() = Some(bytes.clone().into());
        let response = self.send(request, None).await?;
        match response.status().as_u16() {
            200..300 => {}
            // An immutable tag refuses even its own bytes, which an attempt with a lost reply may have stored.
            400..500
                if self
                    .resolve(version)
                    .await
                    .is_ok_and(|found| found == Some(manifest.digest)) =>
            {
                return Ok(());
            }
            // For foreign layers, Docker's registry answers only "unknown error", and a retry cannot help.
            400 | 500 if has_foreign_layers(&bytes) => {
                let error = self.host.refusal(response).await.into_error();
                let error = error.context("it has foreign layers, as older Windows images have");
                let remedy = format!(
                    "leave it out with {PLATFORM} linux/amd64, or allow their URLs in the registry"
                );
                return Err(error.hint(remedy).into());
            }
            _ => return Err(self.host.refusal(response).await),
        }
        let stored = match declared_digest(&response) {
            None => self.resolve(version).await?,
            declared => declared,
        };
        if stored == Some(manifest.digest) { Ok(()) } else { Err(damaged(manifest.digest)) }
    }

    /// Whether the blob is there, with the right size.
    pub(crate) async fn has_blob(&self, blob: &Descriptor) -> Result<bool, Fault> {
        let request = self.request(Method::HEAD, &format!("blobs/{}", blob.digest)).await?;
        let response = self.send(request, None).await?;
        match response.status() {
            StatusCode::OK => {
                // Some proxies give every reply to HEAD the length of its body, which is 0.
                let size = header_of(&response, CONTENT_LENGTH).filter(|size| *size != "0");
                Ok(size.is_none_or(|size| size.parse() == Ok(blob.size)))
            }
            StatusCode::NOT_FOUND => Ok(false),
            _ => Err(self.host.refusal(response).await),
        }
    }

    /// A blob's bytes from `offset` on, or from the start if the server ignores the range.
    pub(crate) async fn blob(&self, blob: &Descriptor, offset: u64) -> Result<Stream, Fault> {
        let mut request = self.request(Method::GET, &format!("blobs/{}", blob.digest)).await?;
        if offset > 0 {
            set(&mut request, RANGE, &format!("bytes={offset}-"))?;
        }
        let response = self.expect(request, None).await?;
        let skipped = if response.status() == StatusCode::PARTIAL_CONTENT { offset } else { 0 };
        Ok(self.host.http.stream(response, blob.size - skipped))
    }

    /// Starts an upload. Returns the address to send the blob to, or `None` if it was mounted from the repository `from`.
    pub(crate) async fn begin_blob(
        &self,
        digest: Digest,
        from: Option<&str>,
    ) -> Result<Option<Url>, Fault> {
        let begin = async || {
            let mut request = self.request(Method::POST, "blobs/uploads/").await?;
            set(&mut request, CONTENT_LENGTH, "0")?;
            Ok::<_, Fault>(request)
        };
        if let Some(from) = from {
            let mut request = begin().await?;
            let query = [("mount", &*digest.to_string()), ("from", from)];
            request.url_mut().query_pairs_mut().extend_pairs(query);
            let scope = format!("{} repository:{from}:pull", self.scope);
            let fault = match self.host.send(&scope, request, None).await {
                Ok(response) => match response.status() {
                    StatusCode::CREATED => return Ok(None),
                    StatusCode::ACCEPTED => return Ok(Some(location(&response)?)),
                    _ => self.host.refusal(response).await,
                },
                Err(fault) => fault,
            };
            // A login that may push can lack the right to mount, so a refusal falls back to an upload.
            if matches!(fault, Fault::Temporary { .. }) {
                return Err(fault);
            }
        }
        Ok(Some(location(&self.expect(begin().await?, None).await?)?))
    }

    /// Sends a blob in one request, since no size of chunk suits every registry.
    pub(crate) async fn finish_blob(
        &self,
        mut address: Url,
        blob: &Descriptor,
        content: Stream,
    ) -> Result<(), Fault> {
        address.query_pairs_mut().append_pair("digest", &blob.digest.to_string());
        let mut request = Request::new(Method::PUT, address);
        set(&mut request, CONTENT_TYPE, "application/octet-stream")?;
        self.expect(request, Some(content)).await?;
        if self.has_blob(blob).await? {
            return Ok(());
        }
        let error =
            anyhow!("after the upload, the registry lacks the blob or gives another size for it");
        Err(Fault::temporary(
            error.hint("check that no proxy changes Content-Length in replies to HEAD"),
        ))
    }

    async fn request(&self, method: Method, path: &str) -> Result<Request, Fault> {
        Ok(Request::new(method, self.host.url(&format!("./{}/{path}", self.name)).await?))
    }

    async fn manifest_request(&self, method: Method, version: &str) -> Result<Request, Fault> {
        let mut request = self.request(method, &format!("manifests/{version}")).await?;
        set(&mut request, ACCEPT, &MANIFEST_TYPES.join(", "))?;
        Ok(request)
    }

    async fn send(&self, request: Request, body: Option<Stream>) -> Result<Response, Fault> {
        // Boxed, or a caller's future would nest past the compiler's depth limit.
        Box::pin(self.hosts.send(&self.host, &self.scope, request, body)).await
    }

    /// Sends a request, and turns any reply but a success into an error.
    async fn expect(&self, request: Request, body: Option<Stream>) -> Result<Response, Fault> {
        let response = self.send(request, body).await?;
        if response.status().is_success() {
            Ok(response)
        } else {
            Err(self.host.refusal(response).await)
        }
    }
}

fn set(request: &mut Request, name: HeaderName, value: &str) -> anyhow::Result<()> {
    request.headers_mut().insert(name, value.parse()?);
    Ok(())
}

fn declared_digest(response: &Response) -> Option<Digest> {
    header_of(response, "docker-content-digest")?.parse().ok()
}

/// Where `Link: <URL>; rel="next"` leads.
fn next_page(response: &Response) -> Option<Url> {
    let link = header_of(response, LINK)?.split(',').find(|link| link.contains("next"))?;
    response.url().join(link.split(['<', '>']).nth(1)?).ok()
}

fn has_foreign_layers(manifest: &[u8]) -> bool {
    matches!(Document::parse(manifest), Ok(Document::Manifest(manifest))
        if manifest.layers.iter().any(|layer| !layer.urls.is_empty()))
}
