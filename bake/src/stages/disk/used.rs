//! Which bytes of a disk matter: all but the blocks that `dumpe2fs` lists as free.
//!
//! A hole in the file proves nothing, since ext4 relies on zeros in its journal and inode tables.

use std::ops::Range;

use anyhow::{Context, Result};

use super::Layout;

pub(super) fn ranges(listing: &str, layout: &Layout, block: u64) -> Result<Vec<Range<u64>>> {
    // Each group's line is indented, and the superblock's count is not.
    let lists = listing.lines().filter_map(|line| line.strip_prefix("  Free blocks:"));
    let (mut used, mut from) = (Vec::new(), 0);
    for run in lists.flat_map(|list| list.split(',')).map(str::trim).filter(|run| !run.is_empty()) {
        let (first, last) = run.split_once('-').unwrap_or((run, run));
        let offset = |number: &str| {
            let number: u64 =
                number.parse().with_context(|| format!("dumpe2fs printed {run:?}"))?;
            anyhow::Ok(layout.root.start + number * block)
        };
        used.push(from..offset(first)?);
        from = offset(last)? + block;
    }
    used.push(from..layout.size);
    used.retain(|range| !range.is_empty());
    Ok(used)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_but_the_free_blocks_is_used() {
        let layout = Layout { size: 1000, bios: 0..0, efi: 0..0, root: 100..900 };
        let listing = "Free blocks:              7\n\
                       Group 0:\n  Free blocks: 2, 5-9\n  Free inodes: 1-3\n\
                       Group 1:\n  Free blocks: 10-19\n\
                       Group 2:\n  Free blocks:\n";
        assert_eq!(ranges(listing, &layout, 10).unwrap(), [0..120, 130..150, 300..1000]);
    }
}
