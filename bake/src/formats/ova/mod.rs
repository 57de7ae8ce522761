//! An OVA: a tar of a virtual machine's description, a manifest of digests, and its [`vmdk`] disk.

mod vmdk;

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use kbake_common::digest::{Digest, Hashing};
use kbake_common::fail;
use kbake_common::image::Image;
use kbake_common::size::{GIB, Size};
use minijinja::{AutoEscape, Environment, context};

use super::source::{Sink, Source};
use crate::data;

const OVF: &str = "disk.ovf";
const MANIFEST: &str = "disk.mf";
const BLOCK: u64 = 512;
/// The standard asks for a USTAR archive, which cannot state a larger member's size.
const LARGEST_MEMBER: u64 = 8 * GIB - 1;

/// The description and the manifest come first, and tell of the disk. So that is written past room
/// for them, which their lengths do not depend on.
pub(super) fn write(source: &Source, mut file: &File) -> Result<Digest> {
    let image = &source.image;
    let room = before_disk(image, LARGEST_MEMBER, image.disk.digest)?.len() as u64;
    file.seek(SeekFrom::Start(room))?;
    let mut disk = Hashing::new(BufWriter::with_capacity(1 << 20, file));
    let size = vmdk::write(source, &mut disk)?;
    disk.flush()?;
    if size > LARGEST_MEMBER {
        fail!("an OVA holds at most 8 GiB, and this disk compresses to {}", Size(size);
            "leave some files out of the image, or choose another format");
    }

    file.write_all_at(&before_disk(image, size, disk.digest())?, 0)?;
    // Two empty blocks end a tar.
    file.set_len(room + size + 2 * BLOCK)?;
    file.rewind()?;
    Ok(Digest::of_reader(file)?.0)
}

/// The archive up to the first byte of a disk with that size and digest.
fn before_disk(image: &Image, size: u64, digest: Digest) -> Result<Vec<u8>> {
    // Blank lines make up for a size with fewer digits.
    let padding = LARGEST_MEMBER.ilog10() - size.ilog10();
    let ovf = describe(image, size)? + &"\n".repeat(1 + padding as usize);
    let line = |name, digest: Digest| format!("SHA256({name})= {}\n", digest.hex());
    let manifest = line(OVF, Digest::of(&ovf)) + &line(vmdk::FILE, digest);

    let mut bytes = Vec::new();
    for (name, text) in [(OVF, ovf), (MANIFEST, manifest)] {
        bytes.extend(header(image, name, text.len() as u64)?.as_bytes());
        bytes.extend(text.as_bytes());
        bytes.resize(bytes.len().next_multiple_of(BLOCK as usize), 0);
    }
    bytes.extend(header(image, vmdk::FILE, size)?.as_bytes());
    Ok(bytes)
}

fn describe(image: &Image, disk_size: u64) -> Result<String> {
    let mut environment = Environment::new();
    // A recipe's name is the user's. XML reads HTML's escapes.
    environment.set_auto_escape_callback(|_| AutoEscape::Html);
    let name = format!("{}-{}-{}", image.distro, image.kubernetes.version, image.architecture);
    let values = context! { name, disk => vmdk::FILE, disk_size, capacity => image.disk.size };
    Ok(environment.render_str(data::text("templates/disk.ovf.j2"), values)?)
}

fn header(image: &Image, name: &str, size: u64) -> io::Result<tar::Header> {
    let mut header = tar::Header::new_ustar();
    header.set_entry_type(tar::EntryType::Regular);
    header.set_path(name)?;
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(image.created.as_second().unsigned_abs());
    header.set_size(size);
    header.set_cksum();
    Ok(header)
}

pub(super) fn read(file: &File, disk: &Sink) -> Result<()> {
    let mut archive = tar::Archive::new(BufReader::with_capacity(1 << 20, file));
    let member = archive.entries()?.nth(2).context("the archive has no disk")??;
    vmdk::read(member, disk)
}
