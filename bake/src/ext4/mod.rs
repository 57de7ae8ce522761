//! Copies a tree of files into an empty ext4 file system that mke2fs has made.
//!
//! `mke2fs -d` does the same, but it allocates and writes one block at a time, which is several
//! times slower. Here each file gets all its blocks at once, and is copied in one call. The
//! structures follow the kernel's Documentation/filesystems/ext4, and every bake has e2fsck check
//! the result.
//!
//! | file | does |
//! |---|---|
//! | [`fill`] | Gives each file its blocks, and writes it. |
//! | [`file`] | Describes a file of the tree, or one that is grafted onto it. |
//! | [`survey`] | Lists the tree, and numbers its inodes. |
//! | [`volume`] | Hands out free blocks, and keeps the bitmaps and counts. |
//! | [`inode`], [`extents`], [`folder`], [`xattrs`] | Lay out those structures as bytes. |

mod block;
mod extents;
mod file;
mod fill;
mod folder;
mod inode;
mod survey;
#[cfg(test)]
mod tests;
mod volume;
mod xattrs;

pub(crate) use self::block::BLOCK;
pub(crate) use self::file::{Content, Data, File, Graft};
pub(crate) use self::fill::{Full, Job, fill};
pub(crate) use self::inode::INODE;
pub(crate) use self::survey::{Usage, measure};
pub(crate) use self::volume::free_blocks;
pub(crate) use self::xattrs::xattr_from_stored;

/// The ext4 features that [`fill`] requires.
const NEEDED: [&str; 4] = ["ext_attr", "extent", "filetype", "large_file"];
/// The further ext4 features that [`fill`] supports.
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

/// Whether [`fill`] can write to the file system that `mke2fs -O features` makes.
pub(crate) fn can_fill(features: &str) -> bool {
    // Unless the list starts with "none", mke2fs adds default features that are unknown here.
    let Some(features) = features.strip_prefix("none,") else { return false };
    let features = Vec::from_iter(features.split(','));
    NEEDED.iter().all(|name| features.contains(name))
        && features.iter().all(|name| NEEDED.contains(name) || KNOWN.contains(name))
}
