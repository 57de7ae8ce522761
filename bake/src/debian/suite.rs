//! Opens a repository: reads its keys, verifies its `Release`, and downloads the indexes listed
//! there.

use std::io::Read;

use anyhow::{Context, Result};
use jiff::Timestamp;
use kbake_common::architecture::Architecture;
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::fail;
use kbake_common::http::redact;
use kbake_common::progress::Progress;
use kbake_common::task::blocking;
use url::Url;

use super::keyring::{Keyring, Objection, Validity};
use super::release::{ListedFile, Release};
use super::{Package, Repository};
use crate::cache::Blob;
use crate::download::Downloader;
use crate::setting_names::{MIRROR, OFFLINE};
use crate::unpack::compression::decompress;
use crate::urls::join;

/// The names that an index can have, with the best compression first.
const INDEX_NAMES: [&str; 7] = [
    "Packages.xz",
    "Packages.zst",
    "Packages.lzma",
    "Packages.bz2",
    "Packages.gz",
    "Packages.lz4",
    "Packages",
];

/// A repository whose `Release` has been verified.
pub(crate) struct Suite<'a> {
    pub(crate) repository: &'a Repository,
    /// The folder that holds the `Release`.
    folder: Url,
    keyring: Keyring,
    release: Release,
    /// Why the node's apt might refuse the signature of the `Release`.
    pub(crate) objection: Option<Objection>,
}

impl<'a> Suite<'a> {
    pub(crate) async fn open(
        downloader: &Downloader,
        repository: &'a Repository,
        mirror: &Url,
    ) -> Result<Self> {
        let folder = join(mirror, &repository.folder());
        let open = async {
            let keyring = keyring(downloader, repository, mirror).await?;
            let (release, objection) = release(downloader, repository, &folder, &keyring).await?;
            anyhow::Ok(Self { repository, folder: folder.clone(), keyring, release, objection })
        };
        open.await.with_context(|| {
            format!("cannot use the repository {} at {}", repository.name, redact(&folder))
        })
    }

    /// Gives the warnings that apt has for a vendor's repository that it uses all the same.
    pub(crate) fn warn(&self, architecture: Architecture, progress: &dyn Progress) {
        let Repository { name, suite, components, .. } = self.repository;
        if let (Err(error), false) = (self.release.check_suite(suite), self.repository.is_flat()) {
            progress.warn(&format!("the Release of the repository {name} is suspect: {error}"));
        }
        for component in components {
            if self.folders_of(component, architecture).is_empty() {
                progress.warn(&format!(
                    "the repository {name} has no component {component} for {architecture}"
                ));
            }
        }
    }

    pub(crate) fn digest(&self) -> Digest {
        self.release.digest
    }

    pub(crate) fn date(&self) -> Option<Timestamp> {
        self.release.date
    }

    /// The repository's keys, for the image's apt.
    pub(crate) fn keys(&self) -> Result<Vec<u8>> {
        self.keyring.export()
    }

    pub(crate) async fn packages(
        &self,
        downloader: &Downloader,
        architecture: Architecture,
    ) -> Result<Vec<Package>> {
        let mut packages = Vec::new();
        for folder in self.index_folders(architecture) {
            let path = downloader.cache().path(&self.fetch_index(downloader, &folder).await?);
            let archive = self.repository.archive.clone();
            let parse = blocking(move || {
                let mut bytes = Vec::new();
                decompress(fs_err::File::open(path)?)?.read_to_end(&mut bytes)?;
                // Old indexes have descriptions in Latin-1.
                Ok(Package::parse_index(&String::from_utf8_lossy(&bytes), &archive, architecture))
            });
            let url = redact(&join(&self.folder, &folder));
            packages
                .extend(parse.await.with_context(|| format!("cannot read the index in {url}"))?);
        }
        for package in &mut packages {
            package.last_resort = self.release.not_automatic;
        }
        Ok(packages)
    }

    fn index_folders(&self, architecture: Architecture) -> Vec<String> {
        if self.repository.is_flat() {
            return vec![String::new()];
        }
        let components = self.repository.components.iter();
        components.flat_map(|component| self.folders_of(component, architecture)).collect()
    }

    /// The folders of a component's indexes. A vendor may have none for `architecture`.
    fn folders_of(&self, component: &str, architecture: Architecture) -> Vec<String> {
        let own = format!("{component}/binary-{architecture}/");
        let all = format!("{component}/binary-all/");
        let is_listed = |folder| self.listed(folder).next().is_some();
        let has_all = is_listed(&all) && (self.release.separate_all || !is_listed(&own));
        let has_own = is_listed(&own) || !self.repository.is_vendors();
        has_own.then_some(own).into_iter().chain(has_all.then_some(all)).collect()
    }

    fn listed(&self, folder: &str) -> impl Iterator<Item = (String, &ListedFile)> {
        let paths = INDEX_NAMES.map(|name| format!("{folder}{name}")).into_iter();
        paths.filter_map(|path| self.release.files.get(&path).map(|file| (path, file)))
    }

    /// Downloads the index. A `Release` can list compressions that the server lacks, so each is
    /// tried.
    async fn fetch_index(&self, downloader: &Downloader, folder: &str) -> Result<Blob> {
        for (path, file) in self.listed(folder) {
            // The `by-hash` URL keeps its content while the mirror is being updated, unlike the
            // plain name.
            let by_hash = format!("{folder}by-hash/{}", file.by_hash());
            for path in self.release.by_hash.then_some(by_hash).into_iter().chain([path]) {
                if let Some(blob) = fetch(downloader, &join(&self.folder, &path), file).await? {
                    return Ok(blob);
                }
            }
        }
        if downloader.offline {
            fail!("the index {folder}Packages is not in the cache"; "run the same bake once without {OFFLINE}");
        }
        fail!(
            "{} has no index {folder}Packages", redact(&self.folder);
            "check the components of the repository {}, or use another {MIRROR}", self.repository.name
        )
    }
}

/// Returns `None` if the server lacks the file or, when the bake is offline, if the cache does.
async fn fetch(downloader: &Downloader, url: &Url, file: &ListedFile) -> Result<Option<Blob>> {
    match file {
        &ListedFile::Sha256(blob) => {
            let can_have = !downloader.offline || downloader.cached(blob).await?;
            Ok((can_have && downloader.pinned(url, blob, None).await?).then_some(blob))
        }
        ListedFile::Sha512 { checksum, size, .. } => {
            match downloader.by_checksum(url, Some(checksum), Some(*size)).await {
                Err(_) if downloader.offline || !downloader.is_served(url).await? => Ok(None),
                downloaded => downloaded.map(Some),
            }
        }
    }
}

async fn keyring(
    downloader: &Downloader,
    repository: &Repository,
    mirror: &Url,
) -> Result<Keyring> {
    let mut keyring = Keyring::default();
    for key in &repository.keys {
        keyring.add(&key.bytes).with_context(|| format!("cannot use {}", key.name)).invalid()?;
    }
    if let Some(pin) = &repository.fetched_key {
        let url = Url::parse(&pin.url).unwrap_or_else(|_| join(mirror, &pin.url));
        let context = || format!("cannot use the key at {}", redact(&url));
        let file =
            downloader.signed_file(&url).await?.context("it is not there").with_context(context)?;
        keyring.add_pinned(&file, &pin.fingerprint).with_context(context)?;
    }
    Ok(keyring)
}

async fn release(
    downloader: &Downloader,
    repository: &Repository,
    folder: &Url,
    keyring: &Keyring,
) -> Result<(Release, Option<Objection>)> {
    let now = Timestamp::now();
    let validity = if repository.archived { Validity::WhenSigned } else { Validity::At(now) };
    let get = async |name| downloader.signed_file(&join(folder, name)).await;
    let (text, objection) = if let Some(file) = get("InRelease").await? {
        keyring.verify_inline(&file, validity).context("its InRelease cannot be trusted")?
    } else {
        let (Some(file), Some(signature)) = (get("Release").await?, get("Release.gpg").await?)
        else {
            fail!(
                "it has neither InRelease nor Release with Release.gpg";
                "check the URL and the suite, or name another with {MIRROR} {}=URL", repository.archive
            );
        };
        let objection = keyring
            .verify_detached(&file, &signature, validity)
            .context("its Release cannot be trusted")?;
        (String::from_utf8_lossy(&file).into(), objection)
    };
    let check = || {
        let release = Release::parse(&text)?;
        // Many vendors serve one `Release` under several names, which apt only warns of.
        if !repository.is_flat() && !repository.is_vendors() {
            release.check_suite(&repository.suite)?;
        }
        if !repository.archived {
            release.check_fresh(now)?;
        }
        anyhow::Ok((release, objection))
    };
    check().context("its Release is refused")
}
