//! Reads images from either end of a copy: a registry's repository, or an archive.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::fail;
use kbake_common::oci::{Descriptor, Document, Layout};
use kbake_common::reference::Reference;
use kbake_common::retry::Fault;
use kbake_common::size::{MIB, Size};
use kbake_common::transfers::Transfers;

use super::manifest_tree::ManifestTree;
use super::platforms;
use crate::net::{Stream, damaged};
use crate::registry::Repository;
use crate::setting_names::PLATFORM;

/// The largest real indexes have a few dozen small entries, on one level.
const MAX_MANIFESTS: u64 = 1000;
const MAX_LEVELS: usize = 8;
const MAX_MANIFEST_BYTES: u64 = 64 * MIB;

/// An image's configuration or signature is rarely above 100 KiB.
const MAX_SMALL_BLOB: u64 = 4 * MIB;

const REPAIR: &str = "copy the archive again, or repair it with `kbake mirror --to-archive`";

/// Where images are read from or written to.
#[derive(Clone)]
pub(super) enum Location {
    Registry(Repository),
    /// An OCI layout, with the digest that each name in it had when it was opened.
    Archive(Layout, Arc<HashMap<Reference, Digest>>),
}

/// How much of one image has been read so far.
#[derive(Default)]
struct Usage {
    manifests: AtomicU64,
    bytes: AtomicU64,
}

impl Location {
    /// Reads the layout's index once, since a run can look up thousands of names in it.
    pub(super) fn archive(layout: &Layout) -> Result<Self> {
        let images = layout.images()?.into_iter();
        let digests =
            images.filter_map(|image| Some((image.name()?.with_default_tag(), image.digest)));
        Ok(Self::Archive(layout.clone(), Arc::new(digests.collect())))
    }

    pub(super) fn is_registry(&self) -> bool {
        matches!(self, Self::Registry(_))
    }

    /// The digest that `name` stands for here, if any. Docker Hub does not count this as a pull.
    pub(super) async fn resolve(&self, name: &Reference) -> Result<Option<Digest>> {
        match self {
            Self::Registry(repository) => {
                let version = name.version();
                repository.transfers().retry(|| repository.resolve(&version)).await
            }
            Self::Archive(_, digests) => Ok(digests.get(&name.clone().with_default_tag()).copied()),
        }
    }

    /// Whether the manifest with `digest` is here, under any name or none.
    pub(super) async fn has_manifest(&self, digest: Digest) -> Result<bool> {
        match self {
            Self::Registry(repository) => {
                let version = digest.to_string();
                Ok(repository.transfers().retry(|| repository.resolve(&version)).await?.is_some())
            }
            Self::Archive(layout, _) => Ok(layout.blob_path(digest).exists()),
        }
    }

    /// The bytes of the manifest or index with `digest`.
    pub(super) async fn read(&self, digest: Digest) -> Result<Bytes> {
        let version = digest.to_string();
        match self {
            Self::Registry(repository) => {
                repository.transfers().retry(|| repository.manifest(&version)).await
            }
            // Docker saves a whole index with only the platform that it has pulled.
            Self::Archive(layout, _) if !layout.blob_path(digest).exists() => {
                fail!("the archive lacks the manifest {digest}";
                    "if it has only some platforms, name them with {PLATFORM}; or else {REPAIR}")
            }
            Self::Archive(layout, _) => Ok(layout.read(digest)?.into()),
        }
    }

    /// The bytes of the manifest or index that `name` stands for.
    pub(super) async fn read_named(&self, name: &Reference) -> Result<Bytes> {
        let layout = match self {
            Self::Registry(repository) => {
                let version = name.version();
                return repository.transfers().retry(|| repository.manifest(&version)).await;
            }
            Self::Archive(layout, _) => layout,
        };
        let pinned = name.digest().filter(|&pin| layout.blob_path(pin).exists());
        let Some(digest) = self.resolve(name).await?.or(pinned) else {
            fail!("it is not in {}", layout.path().display(); "add it with `kbake mirror --to-archive`");
        };
        self.read(digest).await
    }

    /// Reads all the manifests of the image with `digest`.
    pub(super) async fn load(&self, digest: Digest) -> Result<ManifestTree> {
        self.load_below(self.read(digest).await?, None).await
    }

    /// Reads the manifests below `root`: all, or those that lead to Linux on `architecture`.
    pub(super) async fn load_below(
        &self,
        root: Bytes,
        architecture: Option<&str>,
    ) -> Result<ManifestTree> {
        self.load_level(root, architecture, 0, &Usage::default()).await
    }

    async fn load_level(
        &self,
        bytes: Bytes,
        architecture: Option<&str>,
        depth: usize,
        usage: &Usage,
    ) -> Result<ManifestTree> {
        let tree = ManifestTree::new(bytes, Vec::new())?;
        let entries = match (&tree.document, architecture) {
            (Document::Manifest(_), _) => Vec::new(),
            (Document::Index(index), None) => index.manifests.iter().collect(),
            (Document::Index(index), Some(wanted)) => {
                vec![platforms::baseline(&index.manifests, wanted)?]
            }
        };
        let add = |total: &AtomicU64, more: u64| total.fetch_add(more, Relaxed) + more;
        if add(&usage.manifests, entries.len() as u64) >= MAX_MANIFESTS
            || add(&usage.bytes, tree.descriptor.size) > MAX_MANIFEST_BYTES
            || depth > MAX_LEVELS
        {
            fail!("it passes the limit of {MAX_MANIFESTS} manifests, {} of them, or {MAX_LEVELS} levels of index", Size(MAX_MANIFEST_BYTES);
                "name the images in it one by one");
        }
        let children = entries.into_iter().map(async |entry| {
            let bytes = self.read(entry.digest).await?;
            Box::pin(self.load_level(bytes, architecture, depth + 1, usage)).await
        });
        let children = try_join_all(children).await?;
        Ok(ManifestTree { children, ..tree })
    }

    /// Opens a blob at `offset`, or at its start if the registry ignores ranges. The stream's size
    /// tells which. The caller checks the digest.
    pub(super) async fn open(&self, blob: &Descriptor, offset: u64) -> Result<Stream, Fault> {
        match self {
            Self::Registry(repository) => repository.blob(blob, offset).await.map_err(|fault| {
                fault.map(|error| {
                    error.context(format!("cannot read from {}", repository.registry()))
                })
            }),
            Self::Archive(layout, _) => {
                let open = || {
                    let file = fs_err::File::open(layout.blob_path(blob.digest))?;
                    let whole = file.metadata()?.len() == blob.size;
                    ensure!(whole, "{} has the wrong size", file.path().display());
                    Ok(Stream::of_file(Arc::new(file.into_file()), offset, blob.size - offset))
                };
                Ok(open().context("the archive is incomplete").hint(REPAIR)?)
            }
        }
    }

    /// Reads a configuration or a signature into memory. One that is past the limit is cut off.
    pub(super) async fn read_small_blob(
        &self,
        transfers: &Transfers,
        blob: &Descriptor,
    ) -> Result<Vec<u8>> {
        let download = || async {
            let mut content = self.open(blob, 0).await?;
            let mut bytes = Vec::new();
            while bytes.len() as u64 <= MAX_SMALL_BLOB
                && let Some(chunk) = content.next().await?
            {
                bytes.extend(chunk);
            }
            Ok(bytes)
        };
        transfers.retry(download).await
    }

    /// The error for a blob from here that does not match its digest. Only a download is retried.
    pub(super) fn damage(&self, blob: &Descriptor) -> Fault {
        match self {
            Self::Registry(_) => damaged(blob.digest),
            Self::Archive(layout, _) => {
                anyhow!("{} is damaged", layout.blob_path(blob.digest).display())
                    .hint(REPAIR)
                    .into()
            }
        }
    }
}
