//! Where an image comes from, and its tree of manifests as read from there.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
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
use kbake_common::transfers::Transfers;

use crate::net::{Stream, damaged};
use crate::registry::Repository;
use crate::setting_names::PLATFORM;

/// The largest real indexes have a few dozen entries, on one level.
const MOST_MANIFESTS: usize = 1000;
const MOST_LEVELS: usize = 8;

pub(super) enum Source {
    Registry(Repository),
    Layout(Layout),
}

/// A manifest, or an index with the images in it. It holds no layer's bytes.
pub(super) struct Image {
    pub(super) descriptor: Descriptor,
    pub(super) bytes: Bytes,
    pub(super) document: Document,
    pub(super) children: Vec<Image>,
}

impl Image {
    /// The document in `bytes`, with those of its children that are to be copied.
    pub(super) fn new(bytes: Bytes, children: Vec<Self>) -> Result<Self> {
        let document = Document::parse(&bytes)?;
        let descriptor =
            Descriptor::new(document.media_type(), Digest::of(&bytes), bytes.len() as u64);
        Ok(Self { descriptor, bytes, document, children })
    }

    pub(super) fn with_descendants(&self) -> Vec<&Self> {
        [self].into_iter().chain(self.children.iter().flat_map(Self::with_descendants)).collect()
    }

    /// The blobs that this document names itself.
    pub(super) fn own_blobs(&self) -> Vec<&Descriptor> {
        match &self.document {
            Document::Manifest(manifest) => manifest.blobs().collect(),
            Document::Index(_) => Vec::new(),
        }
    }

    pub(super) fn all_blobs(&self) -> Vec<&Descriptor> {
        self.own_blobs().into_iter().chain(self.children.iter().flat_map(Self::all_blobs)).collect()
    }

    pub(super) fn first_manifest(&self) -> &Self {
        self.children.first().map_or(self, Self::first_manifest)
    }
}

impl Source {
    /// The manifest that the tag `name` stands for, if there is one.
    pub(super) async fn read_if_there(
        &self,
        transfers: &Transfers,
        name: &Reference,
    ) -> Result<Option<Bytes>> {
        let version = name.version();
        let digest = match self {
            Self::Registry(repository) => transfers.retry(|| repository.resolve(&version)).await?,
            Self::Layout(layout) => layout.find(name)?.map(|entry| entry.digest),
        };
        let Some(digest) = digest else { return Ok(None) };
        self.read(transfers, digest).await.map(Some)
    }

    async fn read(&self, transfers: &Transfers, digest: Digest) -> Result<Bytes> {
        let version = digest.to_string();
        match self {
            Self::Registry(repository) => transfers.retry(|| repository.manifest(&version)).await,
            // Docker saves a whole index with only the platform that it has pulled.
            Self::Layout(layout) if !layout.blob_path(digest).exists() => {
                fail!("the archive lacks the manifest {digest}";
                    "if it has only some platforms, name them with {PLATFORM}; or else {REPAIR}")
            }
            Self::Layout(layout) => Ok(layout.read(digest)?.into()),
        }
    }

    /// Reads the manifests of `name`: all, or those that lead to Linux on `architecture`.
    pub(super) async fn load(
        &self,
        transfers: &Transfers,
        name: &Reference,
        architecture: Option<&str>,
    ) -> Result<Image> {
        self.load_tree(transfers, self.read_root(transfers, name).await?, architecture).await
    }

    /// The manifest or index that `name` stands for.
    pub(super) async fn read_root(&self, transfers: &Transfers, name: &Reference) -> Result<Bytes> {
        let layout = match self {
            Self::Registry(repository) => {
                let version = name.version();
                return transfers.retry(|| repository.manifest(&version)).await;
            }
            Self::Layout(layout) => layout,
        };
        let by_digest = |entry: &Descriptor| Some(entry.digest) == name.digest();
        let named = layout.find(name)?;
        let Some(entry) = named.or(layout.images()?.into_iter().find(by_digest)) else {
            fail!("it is not in {}", layout.path().display(); "add it with `kbake mirror --to-archive`");
        };
        self.read(transfers, entry.digest).await
    }

    /// Reads the manifests of the image that an entry of an index points to.
    pub(super) async fn load_entry(
        &self,
        transfers: &Transfers,
        entry: &Descriptor,
        architecture: Option<&str>,
    ) -> Result<Image> {
        self.load_tree(transfers, self.read(transfers, entry.digest).await?, architecture).await
    }

    /// The same for the image whose own manifest is `bytes`.
    pub(super) async fn load_tree(
        &self,
        transfers: &Transfers,
        bytes: Bytes,
        architecture: Option<&str>,
    ) -> Result<Image> {
        self.grow(transfers, bytes, architecture, 0, &AtomicUsize::new(1)).await
    }

    /// `count` is that of the manifests of the whole image so far.
    async fn grow(
        &self,
        transfers: &Transfers,
        bytes: Bytes,
        architecture: Option<&str>,
        depth: usize,
        count: &AtomicUsize,
    ) -> Result<Image> {
        let image = Image::new(bytes, Vec::new())?;
        let entries = match (&image.document, architecture) {
            (Document::Manifest(_), _) => Vec::new(),
            (Document::Index(index), None) => index.manifests.iter().collect(),
            (Document::Index(index), Some(wanted)) => vec![choose(&index.manifests, wanted)?],
        };
        let count_now = count.fetch_add(entries.len(), Relaxed) + entries.len();
        if count_now > MOST_MANIFESTS || depth > MOST_LEVELS {
            fail!("it passes the limit of {MOST_MANIFESTS} manifests in {MOST_LEVELS} levels of index";
                "name the images in it one by one");
        }
        let children = entries.into_iter().map(async |entry| {
            let bytes = self.read(transfers, entry.digest).await?;
            Box::pin(self.grow(transfers, bytes, architecture, depth + 1, count)).await
        });
        let children = try_join_all(children).await?;
        Ok(Image { children, ..image })
    }

    /// A blob's bytes, unchecked, from `offset` on or from the start. The stream's size tells.
    pub(super) async fn open(&self, blob: &Descriptor, offset: u64) -> Result<Stream, Fault> {
        match self {
            Self::Registry(repository) => repository.blob(blob, offset).await.map_err(|fault| {
                fault.map(|error| {
                    error.context(format!("cannot read from {}", repository.registry()))
                })
            }),
            Self::Layout(layout) => {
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

    /// What it means that a blob from here does not match its digest.
    pub(super) fn damage(&self, blob: &Descriptor) -> Fault {
        match self {
            Self::Registry(_) => damaged(blob.digest),
            Self::Layout(layout) => {
                anyhow!("{} is damaged", layout.blob_path(blob.digest).display())
                    .hint(REPAIR)
                    .into()
            }
        }
    }
}

const REPAIR: &str = "copy the archive again, or mend it with `kbake mirror --to-archive`";

/// The entry for Linux on `architecture` that asks the least of the processor.
fn choose<'a>(entries: &'a [Descriptor], architecture: &str) -> Result<&'a Descriptor> {
    let known = entries.iter().filter_map(|entry| Some((entry, entry.platform.as_ref()?)));
    let fitting =
        known.clone().filter(|(_, it)| it.os == "linux" && it.architecture == architecture);
    let Some((entry, _)) = fitting.min_by_key(|(_, platform)| &platform.variant) else {
        let offered = Vec::from_iter(known.map(|(_, it)| format!("{}/{}", it.os, it.architecture)));
        fail!("it has no image for linux/{architecture}"; "it has: {}", offered.join(", "));
    };
    Ok(entry)
}

#[cfg(test)]
mod tests {
    use kbake_common::oci::{MANIFEST, Platform};

    use super::*;

    #[test]
    fn the_baseline_of_the_architecture_is_chosen() {
        let platforms = [("windows", None), ("linux", Some("v3")), ("linux", None)];
        let entries = platforms.map(|(os, variant)| {
            let (os, variant) = (os.to_owned(), variant.map(str::to_owned));
            let platform = Some(Platform { os, variant, ..Platform::linux("amd64") });
            Descriptor { platform, ..Descriptor::new(MANIFEST, Digest::of(""), 0) }
        });
        assert_eq!(choose(&entries, "amd64").unwrap(), &entries[2]);
        assert!(choose(&entries, "arm64").is_err());
    }
}
