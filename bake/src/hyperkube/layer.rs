//! A tree as a compressed image layer.

use std::io::{self, Read, Write};

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use kbake_common::digest::{Digest, Hashing};
use kbake_common::task::cores;
use serde::{Deserialize, Serialize};

use crate::cache::{Blob, Cache, key};
use crate::context::Context;
use crate::sandbox::Root;

/// Each block is a gzip member of its own, so that the bytes do not depend on the number of cores.
const BLOCK: u64 = 4 << 20;
/// Folders that a container needs. A packed tree lacks them, because the sandbox mounts on them.
pub(super) const MOUNT_POINTS: [(&str, u32); 5] =
    [("dev", 0o755), ("proc", 0o555), ("run", 0o755), ("run/lock", 0o1777), ("tmp", 0o1777)];

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Layer {
    pub(super) compressed: Blob,
    /// The digest of the plain tar.
    pub(super) diff_id: Digest,
}

impl Layer {
    /// Packs and compresses `root`. `work` is the cache key for its temporary files. The `lowest`
    /// layer also gets the [`MOUNT_POINTS`].
    pub(super) async fn of(
        context: &Context,
        root: &Root,
        work: Digest,
        lowest: bool,
    ) -> Result<Self> {
        let name = key("layer tar", &work);
        let tar = context.with_cache(move |cache| cache.empty_draft(name)).await?;
        let packed = root.pack(tar.file.path().to_owned()).await;
        let work = context.with_cache(move |cache| {
            let start = if lowest { mount_points()? } else { Vec::new() };
            let layer = packed.and_then(|_| compress(cache, work, start.chain(&tar.file)));
            tar.discard().and(layer)
        });
        work.await
    }
}

/// Tar headers for the [`MOUNT_POINTS`], with no end marker, to put in front of another tar.
fn mount_points() -> io::Result<Vec<u8>> {
    let mut headers = Vec::new();
    for (path, mode) in MOUNT_POINTS {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(tar::EntryType::Directory);
        header.set_path(path)?;
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        header.set_size(0);
        header.set_cksum();
        headers.extend(header.as_bytes());
    }
    Ok(headers)
}

fn compress(cache: &Cache, work: Digest, tar: impl Read) -> Result<Layer> {
    let mut tar = Hashing::new(tar);
    let compressed = cache.store_with(key("layer", &work), |output| {
        loop {
            let mut blocks = vec![Vec::new(); cores()];
            for block in &mut blocks {
                (&mut tar).take(BLOCK).read_to_end(block)?;
            }
            blocks.retain(|block| !block.is_empty());
            if blocks.is_empty() {
                return Ok(());
            }
            std::thread::scope(|scope| {
                let members: Vec<_> =
                    blocks.iter().map(|block| scope.spawn(|| gzip(block))).collect();
                members.into_iter().try_for_each(|member| {
                    output.write_all(&member.join().expect("it does not panic")?)
                })
            })?;
        }
    })?;
    Ok(Layer { compressed, diff_id: tar.digest() })
}

fn gzip(block: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(block)?;
    encoder.finish()
}
