//! The tree of extents, which says where a file's blocks are.

use super::block::{BLOCK, Checksums, Fields, empty_block};

/// The most blocks that one extent has.
pub(super) const LONGEST: u32 = 1 << 15;
/// The size in bytes of a node's header, and also of each of its entries.
const ENTRY: usize = 12;
/// How many entries fit in the node that is stored in the inode.
pub(super) const IN_INODE: usize = 4;
/// How many entries fit in a node that fills a block, leaving room for its checksum.
pub(super) const IN_BLOCK: usize = (BLOCK as usize - ENTRY - 4) / ENTRY;
const MAGIC: u16 = 0xf30a;

/// An entry of a node, which covers a file's blocks from `first` on.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub(super) first: u32,
    /// The disk block where the data starts. In an index node, the block of the node below.
    pub(super) start: u32,
    pub(super) length: u32,
}

/// The bytes of the tree's root node, which is stored in the inode.
pub(super) fn root(entries: &[Extent], depth: u16) -> Vec<u8> {
    let mut bytes = vec![0; ENTRY * (1 + IN_INODE)];
    write_node(&mut bytes, entries, IN_INODE, depth);
    bytes
}

/// The bytes of a node below the root, which takes a whole block.
pub(super) fn block(
    entries: &[Extent],
    depth: u16,
    inode: u32,
    checksums: Option<Checksums>,
) -> Vec<u8> {
    let (mut bytes, end) = (empty_block(), ENTRY * (1 + IN_BLOCK));
    write_node(&mut bytes, entries, IN_BLOCK, depth);
    let checksum = checksums.map_or(0, |it| it.of_owned(inode, &bytes[..end]));
    bytes.set_u32(end, checksum);
    bytes
}

fn write_node(bytes: &mut [u8], entries: &[Extent], room: usize, depth: u16) {
    for (index, field) in [MAGIC, entries.len() as u16, room as u16, depth].into_iter().enumerate()
    {
        bytes.set_u16(2 * index, field);
    }
    for (extent, entry) in entries.iter().zip(bytes[ENTRY..].chunks_mut(ENTRY)) {
        entry.set_u32(0, extent.first);
        if depth == 0 {
            entry.set_u16(4, extent.length as u16);
            entry.set_u32(8, extent.start);
        } else {
            entry.set_u32(4, extent.start);
        }
    }
}

/// Reads the first extent of a root node that has no nodes below it.
pub(super) fn first_of(root: &[u8]) -> Extent {
    let entry = &root[ENTRY..];
    Extent { first: entry.u32_at(0), length: entry.u16_at(4).into(), start: entry.u32_at(8) }
}
