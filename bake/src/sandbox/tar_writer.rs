//! Writes the tar files from which the sandbox restores a tree.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use tar::{EntryType, Header};

pub(crate) const XATTR_PREFIX: &str = "SCHILY.xattr.";
/// For a value with a line feed in it, which the tar crate can write but cannot read back.
pub(super) const HEX_XATTR_PREFIX: &str = "KBAKE.hex-xattr.";

pub(crate) struct TarWriter<W: Write> {
    builder: tar::Builder<W>,
    /// The first name of each file that has hard links, by its device and inode.
    first_names: HashMap<(u64, u64), PathBuf>,
}

/// What a file holds besides its attributes.
pub(crate) enum Body<R> {
    Data(R),
    Target(PathBuf),
    /// A folder or a pipe.
    None,
}

impl<W: Write> TarWriter<W> {
    pub(crate) fn new(output: W) -> Self {
        Self { builder: tar::Builder::new(output), first_names: HashMap::new() }
    }

    /// Adds one file. `shared_inode` is its device and inode, if it has several names.
    pub(crate) fn add(
        &mut self,
        name: &Path,
        mut header: Header,
        shared_inode: Option<(u64, u64)>,
        mut xattrs: Vec<(String, Vec<u8>)>,
        body: Body<impl Read>,
    ) -> Result<()> {
        if let Some(inode) = shared_inode {
            let first = self.first_names.entry(inode).or_insert_with(|| name.to_owned()).clone();
            if first != name {
                header.set_entry_type(EntryType::Link);
                header.set_size(0);
                return self.append(header, name, &first, io::empty());
            }
        }
        for (name, value) in &mut xattrs {
            if value.contains(&b'\n') {
                name.insert_str(0, HEX_XATTR_PREFIX);
                *value = hex::encode(&value).into();
            } else {
                name.insert_str(0, XATTR_PREFIX);
            }
        }
        self.builder
            .append_pax_extensions(xattrs.iter().map(|(name, value)| (&**name, &**value)))?;
        match body {
            Body::Data(data) => self.append(header, name, Path::new(""), data),
            Body::Target(target) => self.append(header, name, &target, io::empty()),
            Body::None => self.append(header, name, Path::new(""), io::empty()),
        }
    }

    /// Stores `name` and `target` byte for byte. The tar crate would normalise a target such as
    /// `a//b`, and refuse a long name that does not start as UTF-8.
    fn append(
        &mut self,
        mut header: Header,
        name: &Path,
        target: &Path,
        data: impl Read,
    ) -> Result<()> {
        let fields = header.as_old_mut();
        for (field, path, long_kind) in [
            (&mut fields.name, name, EntryType::GNULongName),
            (&mut fields.linkname, target, EntryType::GNULongLink),
        ] {
            let bytes = path.as_os_str().as_encoded_bytes();
            let length = bytes.len().min(field.len());
            field[..length].copy_from_slice(&bytes[..length]);
            if bytes.len() > length {
                self.builder
                    .append(&long_header(long_kind, bytes.len() + 1), bytes.chain(&[0][..]))?;
            }
        }
        header.set_cksum();
        Ok(self.builder.append(&header, data)?)
    }

    pub(crate) fn finish(self) -> Result<W> {
        Ok(self.builder.into_inner()?)
    }
}

/// The header of GNU tar's entry for a name or a target that the next header has no room for.
fn long_header(kind: EntryType, size: usize) -> Header {
    const NAME: &[u8] = b"././@LongLink";
    let mut header = Header::new_gnu();
    header.as_old_mut().name[..NAME.len()].copy_from_slice(NAME);
    header.set_entry_type(kind);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(size as u64);
    header.set_cksum();
    header
}
