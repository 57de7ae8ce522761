//! The manifests of one image, as a tree.

use anyhow::Result;
use bytes::Bytes;
use kbake_common::digest::Digest;
use kbake_common::oci::{Descriptor, Document};

/// A manifest, or an index with the manifests that it lists. It holds no layer's bytes.
pub(super) struct ManifestTree {
    pub(super) descriptor: Descriptor,
    /// The exact bytes that the digest covers, which are what a copy sends.
    pub(super) bytes: Bytes,
    pub(super) document: Document,
    pub(super) children: Vec<Self>,
}

impl ManifestTree {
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

    /// The configuration and layers that this document names itself. An index has none.
    pub(super) fn own_blobs(&self) -> Vec<&Descriptor> {
        match &self.document {
            Document::Manifest(manifest) => manifest.blobs().collect(),
            Document::Index(_) => Vec::new(),
        }
    }

    pub(super) fn all_blobs(&self) -> Vec<&Descriptor> {
        self.with_descendants().into_iter().flat_map(Self::own_blobs).collect()
    }

    pub(super) fn first_manifest(&self) -> &Self {
        self.children.first().map_or(self, Self::first_manifest)
    }
}
