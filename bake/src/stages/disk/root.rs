//! The root file system: mke2fs makes it, [`ext4`] fills it, and e2fsck checks it.

use std::ops::Range;

use anyhow::{Context, Result};
use jiff::Timestamp;
use kbake_common::error::Advise;
use kbake_common::fail;
use kbake_common::size::MIB;

use super::layout::{BYTES_PER_INODE, Ids, JOURNAL, Layout};
use super::tools::{DISK, TREE};
use crate::ext4::{self, BLOCK, INODE};
use crate::sandbox::{Entry, Root};
use crate::setting_names::SIZE;

/// From this many bytes on, mke2fs itself chooses a journal of at least [`JOURNAL`].
const LARGE: u64 = 2048 * MIB;
/// How many times its own size mke2fs lets a file system grow in place.
const GROWTH: u64 = 1024;

pub(super) struct RootFileSystem<'a> {
    pub(super) tools: &'a Root,
    pub(super) layout: &'a Layout,
    pub(super) ids: &'a Ids,
    pub(super) features: &'a str,
    pub(super) time: Timestamp,
    pub(super) grafts: &'a [ext4::Graft],
}

impl RootFileSystem<'_> {
    pub(super) async fn write(&self) -> Result<()> {
        // e2fsprogs read a device name with `=` in it as `LABEL=...`, unless a file has that name.
        self.tools.place(vec![Entry::file(self.name(), "")]).await?;
        let has_fitted = if ext4::can_fill(self.features) {
            self.make_and_fill().await
        } else {
            self.leave_to_mke2fs().await
        };
        if !has_fitted.context("cannot make the root file system")? {
            fail!("the image's files do not fit its disk"; "raise {SIZE}");
        }
        Ok(())
    }

    async fn make_and_fill(&self) -> Result<bool> {
        self.mke2fs(&[]).await?;
        let (offset, time) = (self.layout.root.start, self.time.as_second());
        let job = ext4::Job {
            offset,
            free: self.free_blocks().await?,
            time,
            grafts: self.grafts.to_vec(),
        };
        self.tools.fill_ext4(TREE, DISK, job).await
    }

    async fn leave_to_mke2fs(&self) -> Result<bool> {
        match self.mke2fs(&["-d", TREE]).await {
            Err(error) if format!("{error:#}").contains("Could not allocate") => Ok(false),
            made => made.map(|()| true),
        }
    }

    async fn mke2fs(&self, options: &[&str]) -> Result<()> {
        let (Range { start, end }, Ids { root, hash_seed, .. }) = (&self.layout.root, self.ids);
        let mut words = format!(
            "mke2fs -q -F -t ext4 -T default -L root -m 1 -b {BLOCK} -I {INODE} -i {BYTES_PER_INODE} -U {root}"
        );
        // The file is new and reads as zeros, so mke2fs need not write any.
        words += &format!(
            " -E offset={start},hash_seed={hash_seed},assume_storage_prezeroed=1,nodiscard"
        );
        let is_small_with =
            |feature| end - start < LARGE && self.features.split(',').any(|name| name == feature);
        // Reserve room to grow a long way. Growing past it turns on `meta_bg`, which old GRUBs
        // cannot read.
        if is_small_with("resize_inode") {
            words += &format!(",resize={}", GROWTH * LARGE / BLOCK);
        }
        if is_small_with("has_journal") {
            words += &format!(" -J size={}", JOURNAL / MIB);
        }
        let blocks = ((end - start) / BLOCK).to_string();
        let words = Vec::from_iter(words.split(' '));
        self.tools.run(&[&words, options, &["-O", self.features, DISK, &blocks]].concat()).await
    }

    /// Runs e2fsck, and returns the byte ranges of the whole disk that are in use.
    pub(super) async fn check(&self) -> Result<Vec<Range<u64>>> {
        let ((), free) = tokio::try_join!(self.e2fsck(), self.free_blocks())?;
        Ok(in_use(&free, self.layout))
    }

    async fn e2fsck(&self) -> Result<()> {
        let checked = self.tools.run(&["e2fsck", "-f", "-n", &self.name()]).await;
        checked.context("e2fsck found errors in the new root file system").hint(
            "if the recipe's ext4_features are the built-in ones, report this as a fault of kbake",
        )
    }

    async fn free_blocks(&self) -> Result<Vec<Range<u32>>> {
        ext4::free_blocks(&self.tools.output(&["dumpe2fs", &self.name()]).await?)
    }

    /// The file system's device name for e2fsprogs: the disk file and an offset.
    fn name(&self) -> String {
        format!("{DISK}?offset={}", self.layout.root.start)
    }
}

/// The byte ranges of the disk outside the `free` blocks. A hole in the file may be in use, because
/// ext4 relies on zeros in its journal and inode tables.
fn in_use(free: &[Range<u32>], layout: &Layout) -> Vec<Range<u64>> {
    let offset = |block: u32| layout.root.start + u64::from(block) * BLOCK;
    let (mut used, mut from) = (Vec::new(), 0);
    for run in free {
        used.push(from..offset(run.start));
        from = offset(run.end);
    }
    used.push(from..layout.size);
    used.retain(|range| !range.is_empty());
    used
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_but_the_free_blocks_is_used() {
        let in_bytes = |blocks: Range<u64>| blocks.start * BLOCK..blocks.end * BLOCK;
        let layout = Layout { size: 100 * BLOCK, bios: 0..0, efi: 0..0, root: in_bytes(10..90) };
        let listing = "Free blocks:              7\n\
                       Group 0:\n  Free blocks: 2, 5-9\n  Free inodes: 1-3\n\
                       Group 1:\n  Free blocks: 10-19\n\
                       Group 2:\n  Free blocks:\n";
        let free = ext4::free_blocks(listing).unwrap();
        assert_eq!(in_use(&free, &layout), [0..12, 13..15, 30..100].map(in_bytes));
    }
}
