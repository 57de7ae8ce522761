//! Unpacks the layers of container images, as containerd's overlayfs snapshotter keeps them.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context as _, Result, bail, ensure};
use futures_util::future::try_join_all;
use kbake_common::digest::Digest;
use rustix::fs::FileType;
use serde::Deserialize;

use super::content::{ContainerImage, Content};
use super::layer::Layer;
use crate::cache::{Blob, key};
use crate::context::Context;
use crate::ext4::{self, File, Graft};
use crate::unpack::compression::decompress;

/// The unpacked layers of some images. A layer that they share is here once.
#[derive(Default)]
pub(super) struct Snapshots {
    /// In the order of their ids, which start at 1.
    pub(super) all: Vec<Snapshot>,
    /// For the digest of each unpacked image's configuration, the chain id of its top layer.
    pub(super) tops: BTreeMap<Digest, Digest>,
}

/// One layer on top of those below it.
pub(super) struct Snapshot {
    /// The number that names its folder.
    pub(super) id: u64,
    /// The digest of the layer together with all below it, by which containerd finds it.
    pub(super) chain_id: Digest,
    /// The index of the snapshot below it.
    pub(super) parent: Option<usize>,
    pub(super) layer: Layer,
}

/// The part of an image's configuration that has the digests of its layers' plain tar files.
#[derive(Deserialize)]
struct Config {
    rootfs: RootFs,
}

#[derive(Deserialize)]
struct RootFs {
    diff_ids: Vec<Digest>,
}

impl Snapshots {
    /// Adds the layers of `image`, and returns their digests. If that fails, none of them is added.
    pub(super) async fn add(
        &mut self,
        context: &Context,
        image: &ContainerImage,
        content: &Content,
        time: i64,
    ) -> Result<Vec<Digest>> {
        let (config_blob, layers) = config_and_layers(image, content)?;
        let cache = context.cache();
        let config: Config = serde_json::from_slice(&fs_err::read(cache.path(&config_blob))?)
            .context("its configuration does not list its layers")?;
        let diff_ids = config.rootfs.diff_ids;
        ensure!(diff_ids.len() == layers.len(), "its configuration lists other layers");
        let pairs = layers.iter().zip(diff_ids);
        let tars = try_join_all(pairs.map(|(&blob, id)| plain_tar(context, blob, id))).await?;

        let (before, mut top) = (self.all.len(), None);
        for tar in tars {
            let stacked = self.stack(top, tar.digest, &cache.path(&tar), time);
            top = Some(stacked.inspect_err(|_| self.all.truncate(before))?);
        }
        self.tops.extend(top.map(|top| (config_blob.digest, self.all[top].chain_id)));
        Ok(layers.iter().map(|layer| layer.digest).collect())
    }

    /// The index of the snapshot that has the layer `tar` on top of `parent`, which it makes if needed.
    fn stack(
        &mut self,
        parent: Option<usize>,
        diff_id: Digest,
        tar: &Path,
        time: i64,
    ) -> Result<usize> {
        let on_top_of =
            |parent: usize| Digest::of(format!("{} {diff_id}", self.all[parent].chain_id));
        let chain_id = parent.map_or(diff_id, on_top_of);
        if let Some(known) = self.all.iter().position(|it| it.chain_id == chain_id) {
            return Ok(known);
        }
        let below = std::iter::successors(parent, |&index| self.all[index].parent);
        let layer = Layer::read(tar, &Vec::from_iter(below.map(|it| &self.all[it].layer)), time)?;
        let index = self.all.len();
        self.all.push(Snapshot { id: index as u64 + 1, chain_id, parent, layer });
        Ok(index)
    }

    /// The files of every snapshot, each in `folder`/ID-CHAIN_ID/fs. If containerd's root outlives
    /// the node's image, its link to an old snapshot can then never lead to another layer.
    pub(super) fn into_grafts(self, folder: &Path, time: i64) -> Vec<Graft> {
        let mut grafts = Vec::new();
        for Snapshot { id, chain_id, layer, .. } in self.all {
            let own_folder = folder.join(format!("{id}-{}", chain_id.hex()));
            // Only root may enter, because a layer can have set-id programs and devices.
            let private = File::new(FileType::Directory, 0o700, time, ext4::Content::None);
            grafts.push(Graft::new(&own_folder, private));
            for (path, it) in layer.files {
                let shared_inode = it.entry.map(|entry| id << 32 | u64::from(entry));
                let path = own_folder.join("fs").join(path);
                grafts.push(Graft { shared_inode, ..Graft::new(&path, it.file) });
            }
        }
        grafts
    }
}

/// The blobs of an image that has one variant for the node's platform.
fn config_and_layers(image: &ContainerImage, content: &Content) -> Result<(Blob, Vec<Blob>)> {
    let children = |digest: &Digest| &content.blobs[digest].children[..];
    let blob = |&digest: &Digest| Blob { digest, size: content.blobs[&digest].size };
    let mut document = &image.target.digest;
    // An index's children have children of their own, and a manifest's do not.
    loop {
        match children(document) {
            [config, layers @ ..] if children(config).is_empty() => {
                return Ok((blob(config), layers.iter().map(blob).collect()));
            }
            [only] => document = only,
            _ => bail!("only the node can choose among its variants"),
        }
    }
}

/// Decompresses the `layer` into the cache, and checks it against its `diff_id`.
async fn plain_tar(context: &Context, layer: Blob, diff_id: Digest) -> Result<Blob> {
    if layer.digest == diff_id {
        return Ok(layer);
    }
    let key = key("plain layer", &layer);
    let store = context.with_cache(move |cache| {
        cache.store(key, decompress(fs_err::File::open(cache.path(&layer))?)?)
    });
    let tar = context.remember(key, store).await?;
    ensure!(tar.digest == diff_id, "the layer {} is encrypted or damaged", layer.digest);
    Ok(tar)
}
