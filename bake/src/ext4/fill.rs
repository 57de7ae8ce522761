//! Gives each file of a tree its blocks, and writes its content and its inode.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use derive_more::{Display, Error};
use serde::{Deserialize, Serialize};

use super::block::{BLOCK, Checksums};
use super::extents::{self, Extent};
use super::file::{Content, Data, Graft};
use super::inode::{BODY, Inode};
use super::survey::{self, Node};
use super::volume::Volume;
use super::{folder, xattrs};

/// ext4's limit on an inode's hard links. Without the feature `dir_nlink`, it also limits a folder's
/// subfolders, as each links to it.
const MOST_LINKS: u16 = 65_000;

/// A file system to fill.
#[derive(Serialize, Deserialize)]
pub(crate) struct Job {
    /// The file system's offset in the disk file, in bytes.
    pub(crate) offset: u64,
    /// The runs of free blocks, from [`super::free_blocks`].
    pub(crate) free: Vec<Range<u32>>,
    /// The image's time, in seconds since 1970. Later modification times are lowered to it.
    pub(crate) time: i64,
    /// The files to add to the tree's. They keep their own times.
    pub(crate) grafts: Vec<Graft>,
}

/// The error of a file system with too few blocks or inodes.
#[derive(Debug, Display, Error)]
#[display("the file system is full")]
pub(crate) struct Full;

/// Puts all of `tree` into the file system. Its free blocks must read as zeros.
pub(crate) fn fill(tree: &Path, disk: &File, job: Job) -> Result<()> {
    let nodes = survey::nodes(tree, job.grafts, job.time)?;
    let volume = Volume::open(disk, job.offset, &job.free)?;
    let last = nodes.last().context("the tree has no root")?.number;
    ensure!(last <= volume.inodes(), Full);

    let mut writer = Writer { disk, checksums: volume.checksums(), volume, blocks: 0 };
    for node in &nodes {
        writer.write(node).with_context(|| format!("cannot write /{}", node.path.display()))?;
    }
    let folders = nodes.iter().filter(|node| node.file.is_folder()).map(|node| node.number);
    writer.volume.finish(last, &Vec::from_iter(folders))
}

struct Writer<'a> {
    disk: &'a File,
    volume: Volume<'a>,
    checksums: Option<Checksums>,
    /// How many blocks have been allocated to the file that is being written.
    blocks: u32,
}

impl Writer<'_> {
    fn write(&mut self, node: &Node) -> Result<()> {
        let links = u16::try_from(node.links).ok().filter(|&links| links <= MOST_LINKS);
        // A count of 1 marks a folder with more subfolders than can be counted.
        let links = links.or((node.file.is_folder() && self.volume.has_dir_nlink()).then_some(1));
        let links = links.with_context(|| format!("ext4 allows it only {MOST_LINKS} links"))?;
        let mut inode = Inode::new(&node.file, links);
        self.blocks = 0;

        match &node.file.content {
            Content::Data(data) => self.write_file(data, node, &mut inode)?,
            Content::Target(target) => self.write_link(target, node, &mut inode)?,
            &Content::Device { major, minor } => inode.set_device(major, minor),
            Content::None if node.file.is_folder() => self.write_folder(node, &mut inode)?,
            Content::None => {}
        }
        let attributes = &node.file.xattrs;
        if !attributes.is_empty() {
            let block = self.allocate(1)?.start;
            self.volume.write_block(block, &xattrs::block(attributes, block, self.checksums)?)?;
            inode.set_xattr_block(block);
        }
        let bytes = inode.finish(node.number, self.blocks, self.checksums);
        self.volume.write_inode(node.number, &bytes)
    }

    fn write_file(&mut self, data: &Data, node: &Node, inode: &mut Inode) -> Result<()> {
        let (mut file, mut extents) = (File::open(&data.source)?, Vec::new());
        for run in data.runs()? {
            file.seek(SeekFrom::Start(data.start + run.start))?;
            extents.extend(self.store(run, &mut file)?);
        }
        inode.set_size(data.size);
        self.write_extents(extents, node, inode)
    }

    fn write_folder(&mut self, node: &Node, inode: &mut Inode) -> Result<()> {
        let block = |names| folder::block(names, node.number, self.checksums);
        let blocks = Vec::from_iter(folder::split(&node.names).into_iter().map(block));
        self.write_bytes(&blocks.concat(), node, inode)
    }

    fn write_link(&mut self, target: &[u8], node: &Node, inode: &mut Inode) -> Result<()> {
        if target.len() >= BODY.len() {
            return self.write_bytes(target, node, inode);
        }
        inode.set_size(target.len() as u64);
        inode.set_body(target);
        Ok(())
    }

    fn write_bytes(&mut self, mut bytes: &[u8], node: &Node, inode: &mut Inode) -> Result<()> {
        inode.set_size(bytes.len() as u64);
        let extents = self.store(0..bytes.len() as u64, &mut bytes)?;
        self.write_extents(extents, node, inode)
    }

    /// Copies `content`, which is the bytes `range` of a file, into new blocks.
    fn store(&mut self, mut range: Range<u64>, content: &mut impl Read) -> Result<Vec<Extent>> {
        let mut extents = Vec::new();
        while !range.is_empty() {
            let left = range.end - range.start;
            let run = self.allocate(left.div_ceil(BLOCK).min(extents::LONGEST.into()) as u32)?;
            let length = run.end - run.start;
            extents.push(Extent {
                first: (range.start / BLOCK).try_into()?,
                start: run.start,
                length,
            });

            let bytes = left.min(u64::from(length) * BLOCK);
            self.disk.seek(SeekFrom::Start(self.volume.position(run.start)))?;
            // When both ends are files, `io::copy` lets the kernel copy without passing the data
            // through here.
            let copied = io::copy(&mut content.take(bytes), &mut self.disk)?;
            ensure!(copied == bytes, "the file became shorter while it was being copied");
            range.start += bytes;
        }
        Ok(extents)
    }

    /// Writes the file's extent tree, adding levels until the root node fits in the inode.
    fn write_extents(
        &mut self,
        mut level: Vec<Extent>,
        node: &Node,
        inode: &mut Inode,
    ) -> Result<()> {
        let mut depth = 0;
        while level.len() > extents::IN_INODE {
            let mut above = Vec::new();
            for entries in level.chunks(extents::IN_BLOCK) {
                let start = self.allocate(1)?.start;
                let block = extents::block(entries, depth, node.number, self.checksums);
                self.volume.write_block(start, &block)?;
                above.push(Extent { first: entries[0].first, start, length: 1 });
            }
            (level, depth) = (above, depth + 1);
        }
        inode.set_extents(&extents::root(&level, depth));
        Ok(())
    }

    fn allocate(&mut self, most: u32) -> Result<Range<u32>> {
        let run = self.volume.allocate(most).ok_or(Full)?;
        self.blocks += run.end - run.start;
        Ok(run)
    }
}
