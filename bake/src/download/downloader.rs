//! Downloads files into the cache. A large file enters the cache only after it has been checked.

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream};
use kbake_common::digest::Digest;
use kbake_common::download::{Bar, Download, Reply};
use kbake_common::error::find;
use kbake_common::fail;
use kbake_common::http::{self, StatusError, redact};
use kbake_common::progress::{Silent, Task};
use kbake_common::retry::Fault;
use kbake_common::task::blocking;
use kbake_common::transfers::Transfers;
use reqwest::StatusCode;
use url::Url;

use super::Checksum;
use super::client::{Client, Proof};
use crate::cache::{Blob, Cache, Draft, key};
use crate::host::Environment;
use crate::setting_names::OFFLINE;

/// Far above any `Release`, key or checksum file, so that a wrong URL cannot fill the memory.
const SMALL_FILE_LIMIT: u64 = 32 << 20;

pub(crate) struct Downloader {
    client: Client,
    cache: Cache,
    transfers: Transfers,
    /// Whether to use only the cache, and fail for what it lacks.
    pub(crate) offline: bool,
}

impl Downloader {
    pub(crate) fn new(environment: &Environment, transfers: &Transfers) -> Result<Self> {
        Ok(Self {
            client: Client::new(environment, transfers),
            cache: Cache::open(&environment.cache_folder)?,
            transfers: transfers.clone(),
            offline: false,
        })
    }

    pub(crate) fn cache(&self) -> &Cache {
        &self.cache
    }

    /// Whether the cache has `blob` intact.
    pub(crate) async fn cached(&self, blob: Blob) -> Result<bool> {
        let cache = self.cache.clone();
        blocking(move || Ok(cache.has(&blob))).await
    }

    /// Whether the server has `url`. It asks once, and does not read the file.
    pub(crate) async fn is_served(&self, url: &Url) -> Result<bool> {
        let response = self.client.get(url, 0, Proof::Content).await;
        Ok(response.map_err(|fault| fault.into_error().context(redact(url)))?.is_some())
    }

    /// A small file whose signature or fingerprint the caller will check, such as a `Release`.
    /// Returns `None` if the server lacks it.
    pub(crate) async fn signed_file(&self, url: &Url) -> Result<Option<Vec<u8>>> {
        self.small_file(url, Proof::Content).await
    }

    /// A small file that cannot be checked, such as a marker, so it must not come over plain HTTP.
    /// Returns `None` if the server lacks it.
    pub(crate) async fn unsigned_file(&self, url: &Url) -> Result<Option<Vec<u8>>> {
        self.small_file(url, Proof::Connection).await
    }

    /// Small files change on the server, so the cached copy is used only when the bake is offline.
    async fn small_file(&self, url: &Url, proof: Proof) -> Result<Option<Vec<u8>>> {
        let key = small_file_key(url);
        if self.offline
            && let Some(known) = self.cache.recall::<Option<Blob>>(key)
            && known.is_none_or(|blob| self.cache.has(&blob))
        {
            return Ok(known.map(|blob| fs_err::read(self.cache.path(&blob))).transpose()?);
        }
        self.require_online(url)?;
        let attempt = || async {
            let Some(response) = self.client.get(url, 0, proof).await? else { return Ok(None) };
            http::read(response, self.transfers.timeout(), SMALL_FILE_LIMIT).await.map(Some)
        };
        let body = self.transfers.retry(attempt).await.with_context(|| cannot_download(url))?;
        let cache = self.cache.clone();
        blocking(move || {
            let blob = body.as_deref().map(|body| cache.store(key, body)).transpose()?;
            cache.note(key, &blob)?;
            Ok(body)
        })
        .await
    }

    /// The checksum that the file at `url` lists for `subject`. `None` if there is no such file.
    pub(crate) async fn checksum(&self, url: &Url, subject: &Url) -> Result<Option<Checksum>> {
        let file = match self.unsigned_file(url).await {
            // A presigned URL is valid for one file, and the server refuses it for any other.
            Err(error) if subject.query().is_some() && is_refusal(&error) => {
                self.cache.note(small_file_key(url), &None::<Blob>)?;
                None
            }
            file => file?,
        };
        let Some(file) = file else { return Ok(None) };
        let name = file_name(subject);
        match Checksum::parse(&file, name) {
            Some(checksum) => Ok(Some(checksum)),
            None => fail!(
                "{} holds no checksum for {name}", redact(url);
                "a proxy may have answered in the server's place; open the URL to see"
            ),
        }
    }

    /// Downloads `blob` unless the cache has it. Returns false if the server lacks it too.
    pub(crate) async fn pinned(
        &self,
        url: &Url,
        blob: Blob,
        task: Option<&dyn Task>,
    ) -> Result<bool> {
        let task = task.unwrap_or(&Silent);
        let draft = self.draft(blob.digest).await?;
        if self.cached(blob).await? {
            task.advance(blob.size);
            return draft.discard().map(|()| true);
        }
        let checksum = Checksum { hex: blob.digest.hex() };
        let found = self.download(url, Some(&checksum), Some(blob.size), Bar::Shared(task), draft);
        Ok(found.await?.is_some())
    }

    /// Downloads a file of a release. With a checksum, the cached copy is used if there is one.
    /// It gives up on a file that outgrows `size`, if that is known.
    pub(crate) async fn by_checksum(
        &self,
        url: &Url,
        checksum: Option<&Checksum>,
        size: Option<u64>,
    ) -> Result<Blob> {
        let key = checksum.map_or_else(|| key("download", url), |it| key("download", it));
        let draft = self.draft(key).await?;
        if let Some(blob) = self.cache.recall(key).filter(|_| checksum.is_some() || self.offline)
            && self.cached(blob).await?
        {
            return draft.discard().map(|()| blob);
        }
        let label = format!("Downloading {}", file_name(url));
        let Some(blob) = self.download(url, checksum, size, Bar::Own(&label), draft).await? else {
            fail!("{} is not there", redact(url); "check the URL and the version");
        };
        self.cache.note(key, &blob)?;
        Ok(blob)
    }

    async fn draft(&self, key: Digest) -> Result<Draft> {
        let cache = self.cache.clone();
        blocking(move || cache.draft(key)).await
    }

    /// Completes `draft`, and moves it into the cache. Returns `None` if the server lacks the file.
    async fn download(
        &self,
        url: &Url,
        checksum: Option<&Checksum>,
        size: Option<u64>,
        bar: Bar<'_>,
        draft: Draft,
    ) -> Result<Option<Blob>> {
        self.require_online(url)?;
        let proof = if checksum.is_some() { Proof::Content } else { Proof::Connection };
        let check = || {
            let (path, checksum) = (draft.file.path().to_owned(), checksum.cloned());
            blocking(move || {
                let blob = Blob::from(Digest::of_file(&path)?);
                checksum.map(|checksum| checksum.verify(&path, blob.digest)).transpose()?;
                Ok(blob)
            })
        };
        let download = Download {
            transfers: &self.transfers,
            file: draft.file.file(),
            size,
            can_resume: checksum.is_some(),
            bar,
        };
        let found = download.run(|offset| self.request(url, offset, proof), check).await;
        match found.with_context(|| cannot_download(url))? {
            Some(blob) => self.cache.keep(draft, &blob).map(|()| Some(blob)),
            None => draft.discard().map(|()| None),
        }
    }

    async fn request(&self, url: &Url, offset: u64, proof: Proof) -> Result<Option<Reply>, Fault> {
        let Some(response) = self.client.get(url, offset, proof).await? else { return Ok(None) };
        let start = match response.status() {
            // Nothing lies past `offset`, so an earlier run has downloaded the whole file.
            StatusCode::RANGE_NOT_SATISFIABLE => {
                let chunks = stream::empty().boxed();
                return Ok(Some(Reply { start: offset, size: Some(offset), chunks }));
            }
            StatusCode::PARTIAL_CONTENT => offset,
            _ => 0,
        };
        let size = response.content_length().map(|rest| start + rest);
        Ok(Some(Reply { start, size, chunks: http::chunks(response, self.transfers.timeout()) }))
    }

    fn require_online(&self, url: &Url) -> Result<()> {
        if self.offline {
            fail!("{}: it is not in the cache, and the bake is offline", cannot_download(url);
                "run the same bake once without {OFFLINE}");
        }
        Ok(())
    }
}

fn small_file_key(url: &Url) -> Digest {
    key("small file", url)
}

/// Whether the server has rejected the request's login or signature.
fn is_refusal(error: &anyhow::Error) -> bool {
    find::<StatusError>(error).is_some_and(|error| matches!(error.0.as_u16(), 400 | 401 | 403))
}

fn cannot_download(url: &Url) -> String {
    format!("cannot download {}", redact(url))
}

fn file_name(url: &Url) -> &str {
    url.path().rsplit('/').next().unwrap_or_default()
}
