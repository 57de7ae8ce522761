//! Lays out a folder's content as a plain list of entries with no index, as `mke2fs -d` does.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::FileType;

use super::block::{BLOCK, Checksums, Fields, empty_block};

/// The size of the fields that come before an entry's name.
const HEADER: usize = 8;
/// With `metadata_csum`, each block ends with an entry of this length and type for its checksum.
const TAIL: usize = 12;
const TAIL_TYPE: u8 = 0xde;

pub(super) struct Name {
    pub(super) text: OsString,
    pub(super) inode: u32,
    pub(super) kind: FileType,
}

impl Name {
    fn length(&self) -> usize {
        HEADER + self.text.len().next_multiple_of(4)
    }

    fn type_code(&self) -> u8 {
        match self.kind {
            FileType::Unknown => 0,
            FileType::RegularFile => 1,
            FileType::Directory => 2,
            FileType::CharacterDevice => 3,
            FileType::BlockDevice => 4,
            FileType::Fifo => 5,
            FileType::Socket => 6,
            FileType::Symlink => 7,
        }
    }
}

/// Splits a folder's entries into groups that each fit in one block.
pub(super) fn split(names: &[Name]) -> Vec<&[Name]> {
    let (mut blocks, mut first, mut filled) = (Vec::new(), 0, 0);
    for (index, name) in names.iter().enumerate() {
        if filled + name.length() > BLOCK as usize - TAIL {
            blocks.push(&names[first..index]);
            (first, filled) = (index, 0);
        }
        filled += name.length();
    }
    blocks.push(&names[first..]);
    blocks
}

pub(super) fn block(names: &[Name], folder: u32, checksums: Option<Checksums>) -> Vec<u8> {
    let mut bytes = empty_block();
    let end = bytes.len() - if checksums.is_some() { TAIL } else { 0 };
    let mut offset = 0;
    for (index, name) in names.iter().enumerate() {
        // The last entry also takes up what is left of the block.
        let length = if index + 1 == names.len() { end - offset } else { name.length() };
        bytes.set_u32(offset, name.inode);
        bytes.set_u16(offset + 4, length as u16);
        bytes.set_bytes(offset + 6, &[name.text.len() as u8, name.type_code()]);
        bytes.set_bytes(offset + HEADER, name.text.as_bytes());
        offset += length;
    }
    if let Some(checksums) = checksums {
        let checksum = checksums.of_owned(folder, &bytes[..end]);
        bytes.set_u16(end + 4, TAIL as u16);
        bytes[end + 7] = TAIL_TYPE;
        bytes.set_u32(end + HEADER, checksum);
    }
    bytes
}
