//! Takes an archive apart into the blobs that containerd's content store holds.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context as _, Result};
use kbake_common::architecture::Architecture;
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::oci::{Descriptor, Document, Layout};
use kbake_common::reference::Reference;
use kbake_common::reject;
use serde::{Deserialize, Serialize};

use crate::cache::{Blob, Cache, key};
use crate::context::{Cached, Context};
use crate::image_archive::{self, Archive, Named, runs_on};

/// Container images, and the blobs that they consist of. Each blob is in the cache.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Content {
    pub(super) images: Vec<ContainerImage>,
    pub(super) blobs: BTreeMap<Digest, StoredBlob>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ContainerImage {
    pub(super) names: Vec<String>,
    /// Its index or manifest.
    pub(super) target: Descriptor,
    /// The total size of its blobs.
    pub(super) size: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredBlob {
    pub(super) size: u64,
    /// The blobs that it refers to, if it is an index or a manifest.
    pub(super) children: Vec<Digest>,
}

impl Cached for Content {
    fn blobs(&self) -> Vec<Blob> {
        self.blobs.iter().map(|(&digest, part)| Blob { digest, size: part.size }).collect()
    }
}

impl Content {
    /// Reads the images of all `archives`. A layer that several of them share is listed once.
    pub(super) async fn of(
        context: &Context,
        archives: &[Archive],
        architecture: Architecture,
    ) -> Result<Self> {
        let mut all = Self::default();
        for archive in archives {
            let archive = with_digest_names(archive.clone())?;
            let key = key("content", &(&archive, architecture));
            let read = context.with_cache(move |cache| read(cache, archive, architecture));
            let content = context.remember(key, read).await?;
            all.images.extend(content.images);
            all.blobs.extend(content.blobs);
        }
        Ok(all)
    }

    /// The digests of all the blobs that `images` consist of.
    pub(super) fn blobs_of(&self, images: &[&ContainerImage]) -> BTreeSet<Digest> {
        let mut pending = Vec::from_iter(images.iter().map(|image| image.target.digest));
        let mut found = BTreeSet::new();
        while let Some(digest) = pending.pop() {
            if found.insert(digest) {
                pending.extend(&self.blobs[&digest].children);
            }
        }
        found
    }
}

/// Names each image `NAME@DIGEST` too, as a pull does, so that a pod which pins the digest finds it.
fn with_digest_names(mut archive: Archive) -> Result<Archive> {
    for Named { names, digest } in &mut archive.images {
        // An archive in Docker's format does not say which digest a registry has for the image.
        let Some(digest) = *digest else { continue };
        for name in names.clone() {
            let pinned = image_archive::whole_name(&name.parse::<Reference>()?.with_digest(digest));
            if !names.contains(&pinned) {
                names.push(pinned);
            }
        }
    }
    Ok(archive)
}

fn read(cache: &Cache, archive: Archive, architecture: Architecture) -> Result<Content> {
    let (layout, _folder) = image_archive::unpack(cache, archive.blob)
        .with_context(|| format!("cannot preload {}", archive.images[0].names[0]))?;
    let mut content = Content::default();
    for Named { names, .. } in archive.images {
        let mut walk = Walk { cache, layout: &layout, architecture, parts: BTreeMap::new() };
        let target = walk.image(&names[0]).with_context(|| format!("cannot preload {}", names[0]));
        let size = walk.parts.values().map(|part| part.size).sum();
        content.images.push(ContainerImage { names, target: target?, size });
        content.blobs.extend(walk.parts);
    }
    Ok(content)
}

/// Gathers the blobs of one image for one architecture.
struct Walk<'a> {
    cache: &'a Cache,
    layout: &'a Layout,
    architecture: Architecture,
    parts: BTreeMap<Digest, StoredBlob>,
}

impl Walk<'_> {
    fn image(&mut self, name: &str) -> Result<Descriptor> {
        let found = self.layout.find(&name.parse()?)?.context("its archive does not list it")?;
        self.document(found.digest)?;
        Ok(Descriptor::new(&found.media_type, found.digest, found.size))
    }

    fn document(&mut self, digest: Digest) -> Result<()> {
        if self.parts.contains_key(&digest) {
            return Ok(());
        }
        let children = match Document::parse(&self.layout.read(digest)?)? {
            Document::Manifest(manifest) => {
                let blobs = Vec::from_iter(manifest.blobs().map(|blob| blob.digest));
                blobs.iter().try_for_each(|&blob| self.keep(blob, Vec::new()))?;
                blobs
            }
            Document::Index(index) => {
                let usable = index.manifests.iter().filter(|child| self.can_use(child));
                let usable = Vec::from_iter(usable.map(|child| child.digest));
                if usable.is_empty() {
                    reject!("its archive has no image for linux/{}", self.architecture; "save it for that platform");
                }
                usable.iter().try_for_each(|&child| self.document(child))?;
                usable
            }
        };
        self.keep(digest, children)
    }

    /// Whether `child` is for this architecture and is present. An index may list platforms that
    /// were not saved.
    fn can_use(&self, child: &Descriptor) -> bool {
        runs_on(child, self.architecture) && self.layout.blob_path(child.digest).exists()
    }

    fn keep(&mut self, digest: Digest, children: Vec<Digest>) -> Result<()> {
        let file = fs_err::File::open(self.layout.blob_path(digest));
        let file = file
            .with_context(|| format!("its archive lacks the blob {digest}"))
            .hint("save it again");
        let size = self.cache.store(digest, file.invalid()?)?.size;
        self.parts.insert(digest, StoredBlob { size, children });
        Ok(())
    }
}
