//! HTTP downloads that retry, resume, and enter the cache only once they have been checked.

use anyhow::{Context, Result, anyhow};
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::fail;
use kbake_common::http::{self, redact};
use kbake_common::progress::Task;
use kbake_common::retry::Fault;
use kbake_common::task::blocking;
use kbake_common::transfers::{Transfers, stalled};
use reqwest::{Response, StatusCode, header};
use tokio::io::AsyncWriteExt;
use url::Url;

use super::Checksum;
use super::credentials::Credentials;
use crate::cache::{Blob, Cache, Draft, key};
use crate::host::Environment;
use crate::setting_names::OFFLINE;

/// Far above any `Release`, key or checksum file, so that a wrong URL cannot fill the memory.
const SMALL_FILE_LIMIT: usize = 32 << 20;

pub(crate) struct Downloader {
    client: reqwest::Client,
    credentials: Credentials,
    cache: Cache,
    transfers: Transfers,
    pub(crate) offline: bool,
}

/// One file to download.
struct Download<'a> {
    url: &'a Url,
    checksum: Option<&'a Checksum>,
    size: Option<u64>,
    meter: Meter<'a>,
}

/// Where a download's progress is shown.
#[derive(Clone, Copy)]
enum Meter<'a> {
    Hidden,
    Shared(&'a dyn Task),
    Own,
}

impl Downloader {
    pub(crate) fn new(environment: &Environment, transfers: &Transfers) -> Result<Self> {
        Ok(Self {
            client: http::client().read_timeout(transfers.timeout()).build()?,
            credentials: Credentials::load(&environment.apt_folder, environment.netrc.as_deref()),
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

    /// A small file that may change, so comes from the cache only offline. `None` if the server lacks it.
    pub(crate) async fn bytes(&self, url: &Url) -> Result<Option<Vec<u8>>> {
        let key = key("small file", url);
        if self.offline
            && let Some(known) = self.cache.recall::<Option<Blob>>(key)
            && known.is_none_or(|blob| self.cache.has(&blob))
        {
            return Ok(known.map(|blob| fs_err::read(self.cache.path(&blob))).transpose()?);
        }
        let body = self.fresh_bytes(url).await?;
        let kept = body.clone();
        let cache = self.cache.clone();
        blocking(move || {
            cache.note(key, &kept.map(|body| cache.store(key, &body[..])).transpose()?)
        })
        .await?;
        Ok(body)
    }

    async fn fresh_bytes(&self, url: &Url) -> Result<Option<Vec<u8>>> {
        let attempt = || async {
            let Some(mut response) = self.get(url, 0).await? else { return Ok(None) };
            let mut body = Vec::new();
            while let Some(chunk) = response.chunk().await.map_err(|error| self.fault(error))? {
                body.extend(chunk);
                if body.len() > SMALL_FILE_LIMIT {
                    return Err(anyhow!("it is far larger than such a file can be").into());
                }
            }
            Ok(Some(body))
        };
        self.transfers.retry(attempt).await.with_context(|| failed(url))
    }

    /// What the checksum file at `url` says of `subject`. `None` if the server has no such file.
    pub(crate) async fn checksum(&self, url: &Url, subject: &Url) -> Result<Option<Checksum>> {
        let Some(file) = self.bytes(url).await? else { return Ok(None) };
        let name = file_name(subject);
        match Checksum::parse(&file, name) {
            Some(checksum) => Ok(Some(checksum)),
            None => fail!(
                "{} holds no checksum for {name}", redact(url);
                "a proxy may have answered in the server's place; open the URL to see"
            ),
        }
    }

    /// Makes sure that the cache has `blob`. False if the server does not have it either.
    pub(crate) async fn pinned(
        &self,
        url: &Url,
        blob: Blob,
        task: Option<&dyn Task>,
    ) -> Result<bool> {
        let draft = self.draft(blob.digest).await?;
        if self.cached(blob).await? {
            task.inspect(|task| task.advance(blob.size));
            return draft.discard().map(|()| true);
        }
        let checksum = Some(&Checksum { hex: blob.digest.hex() });
        let meter = task.map_or(Meter::Hidden, Meter::Shared);
        let download = Download { url, checksum, size: Some(blob.size), meter };
        Ok(self.download(download, draft).await.with_context(|| failed(url))?.is_some())
    }

    /// A release's file, which is downloaded only once if it has a checksum.
    pub(crate) async fn published(&self, url: &Url, checksum: Option<&Checksum>) -> Result<Blob> {
        let key = checksum.map_or_else(|| key("download", url), |it| key("download", it));
        let draft = self.draft(key).await?;
        if let Some(blob) = self.cache.recall(key).filter(|_| checksum.is_some() || self.offline)
            && self.cached(blob).await?
        {
            return draft.discard().map(|()| blob);
        }
        let download = Download { url, checksum, size: None, meter: Meter::Own };
        let Some(blob) = self.download(download, draft).await.with_context(|| failed(url))? else {
            fail!("{} is not there", redact(url); "check the URL and the version");
        };
        self.cache.note(key, &blob)?;
        Ok(blob)
    }

    async fn draft(&self, key: Digest) -> Result<Draft> {
        let cache = self.cache.clone();
        blocking(move || cache.draft(key)).await
    }

    async fn download(&self, download: Download<'_>, draft: Draft) -> Result<Option<Blob>> {
        // A killed run's draft or a proxy can spoil one try; a second mismatch is the server's.
        let mut second_try = false;
        loop {
            if !self.fill(&download, &draft).await? {
                return draft.discard().map(|()| None);
            }
            let (path, wanted) = (draft.file.path().to_owned(), download.checksum.cloned());
            let (blob, found) = blocking(move || {
                let blob = Blob::from(Digest::of_file(&path)?);
                let found = match wanted {
                    Some(wanted) if wanted.hex != blob.digest.hex() => {
                        Some(wanted.of_same_kind(fs_err::File::open(&path)?)?)
                    }
                    same => same,
                };
                Ok((blob, found))
            })
            .await?;
            match download.checksum.zip(found).filter(|(wanted, found)| *wanted != found) {
                None => return self.cache.keep(draft, &blob).map(|()| Some(blob)),
                Some((wanted, found)) if second_try => {
                    draft.discard()?;
                    fail!(
                        "its hash is {}, and should be {}", found.hex, wanted.hex;
                        "the server's copy is damaged or is being replaced; try later, or use another mirror"
                    );
                }
                Some(_) => draft.file.set_len(0)?,
            }
            second_try = true;
        }
    }

    /// Completes `draft`. False if the server does not have the file.
    async fn fill(&self, download: &Download<'_>, draft: &Draft) -> Result<bool> {
        let mut furthest = draft.file.metadata()?.len();
        loop {
            let attempt = || async {
                let appended = self.append(download, draft).await;
                let has_gained =
                    download.checksum.is_some() && draft.file.metadata()?.len() > furthest;
                match appended {
                    // It has earned a fresh set of retries.
                    Err(Fault::Temporary { error, .. }) if has_gained => {
                        self.transfers.progress().detail(&format!("{error:#}; resuming"));
                        Ok(None)
                    }
                    appended => appended.map(Some),
                }
            };
            if let Some(is_there) = self.transfers.retry(attempt).await? {
                return Ok(is_there);
            }
            furthest = draft.file.metadata()?.len();
        }
    }

    /// One attempt at that.
    async fn append(&self, download: &Download<'_>, draft: &Draft) -> Result<bool, Fault> {
        // Only a checksum can tell that two parts came from the same file.
        let mut have = if download.checksum.is_some() { draft.file.metadata()?.len() } else { 0 };
        let Some(mut response) = self.get(download.url, have).await? else { return Ok(false) };
        match response.status() {
            StatusCode::RANGE_NOT_SATISFIABLE => return Ok(true),
            StatusCode::PARTIAL_CONTENT => {}
            _ => have = 0,
        }
        draft.file.set_len(have)?;

        let own;
        let task = match download.meter {
            Meter::Hidden => &kbake_common::progress::Silent,
            Meter::Shared(task) => task,
            Meter::Own => {
                let name = file_name(download.url);
                let total = response.content_length().map(|rest| have + rest);
                own = self.transfers.progress().task(&format!("Downloading {name}"), total);
                &*own
            }
        };
        task.advance(have);
        let mut file = tokio::fs::File::from_std(draft.file.file().try_clone()?);
        let copied = async {
            while let Some(chunk) = response.chunk().await.map_err(|error| self.fault(error))? {
                file.write_all(&chunk).await?;
                task.advance(chunk.len() as u64);
                have += chunk.len() as u64;
                if download.size.is_some_and(|size| have > size) {
                    break;
                }
            }
            Ok::<_, Fault>(true)
        };
        let copied = copied.await;
        file.flush().await?;
        copied.inspect_err(|_| task.rewind(have))
    }

    fn fault(&self, error: reqwest::Error) -> Fault {
        let has_stalled = error.is_timeout() && !error.is_connect();
        if has_stalled { stalled(self.transfers.timeout()) } else { http::transport_fault(error) }
    }

    async fn get(&self, url: &Url, from: u64) -> Result<Option<Response>, Fault> {
        if self.offline {
            let error = anyhow!("it is not in the cache, and the bake is offline");
            return Err(error.hint(format!("run the same bake once without {OFFLINE}")).into());
        }
        self.transfers.progress().detail(&format!("GET {}", redact(url)));
        let mut request = self.client.get(url.clone());
        // reqwest itself sends a login that stands in the URL, and drops both kinds on a redirect.
        if let Some(login) = self.credentials.find(url).filter(|_| url.username().is_empty()) {
            request = request.basic_auth(&login.user, Some(&login.password));
        }
        if from > 0 {
            request = request.header(header::RANGE, format!("bytes={from}-"));
        }
        let response = request.send().await.map_err(|error| self.fault(error))?;
        match response.status().as_u16() {
            200..300 | 416 => Ok(Some(response)),
            404 | 410 => Ok(None),
            // A public bucket that may not be listed gives this answer for a key that it lacks.
            403 if url.query().is_none() && is_bucket(&response) => Ok(None),
            401 | 403 => Err(http::status_fault(&response).map(|error| {
                error.hint("if it needs a login, put one in /etc/apt/auth.conf.d or ~/.netrc")
            })),
            _ => Err(http::status_fault(&response)),
        }
    }
}

/// S3 and its like, also behind CloudFront, or Google's store.
fn is_bucket(response: &Response) -> bool {
    let headers = response.headers();
    ["x-amz-request-id", "x-amz-cf-id", "x-guploader-uploadid"]
        .iter()
        .any(|&name| headers.contains_key(name))
}

fn failed(url: &Url) -> String {
    format!("cannot download {}", redact(url))
}

fn file_name(url: &Url) -> &str {
    url.path().rsplit('/').next().unwrap_or_default()
}
