//! Fills an empty ext4 file system, which mke2fs has made, with a tree.
//!
//! `mke2fs -d` does the same, but looks up and writes each block by itself, and took most of a
//! rebake. Here a file gets its blocks at once, and is copied in one call. The structures are those
//! of the kernel's Documentation/filesystems/ext4. A bake has e2fsck check the result.
//!
//! | file | does |
//! |---|---|
//! | [`fill`] | Gives each file its blocks, and writes it. |
//! | [`survey`] | Lists the tree, and numbers its inodes. |
//! | [`volume`] | Hands out free blocks, and keeps the bitmaps and counts. |
//! | [`inode`], [`extents`], [`folder`], [`xattrs`] | Lay out those structures as bytes. |

mod block;
mod extents;
mod fill;
mod folder;
mod inode;
mod survey;
#[cfg(test)]
mod tests;
mod volume;
mod xattrs;

pub(crate) use self::block::BLOCK;
pub(crate) use self::fill::{Full, Job, fill};
pub(crate) use self::inode::INODE;
pub(crate) use self::survey::{Usage, measure};
pub(crate) use self::volume::free_blocks;

/// The features that [`fill`] makes use of.
const NEEDED: [&str; 4] = ["ext_attr", "extent", "filetype", "large_file"];
/// Those that it also keeps right.
const KNOWN: [&str; 11] = [
    "64bit",
    "dir_index",
    "dir_nlink",
    "extra_isize",
    "flex_bg",
    "has_journal",
    "huge_file",
    "metadata_csum",
    "resize_inode",
    "sparse_super",
    "uninit_bg",
];

/// Whether [`fill`] suits what `mke2fs -O features` makes.
pub(crate) fn can_fill(features: &str) -> bool {
    // Without this, mke2fs adds its own defaults.
    let Some(features) = features.strip_prefix("none,") else { return false };
    let features = Vec::from_iter(features.split(','));
    NEEDED.iter().all(|name| features.contains(name))
        && features.iter().all(|name| NEEDED.contains(name) || KNOWN.contains(name))
}
