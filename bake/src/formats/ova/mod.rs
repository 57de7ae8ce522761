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

use super::source::{DiskReader, DiskWriter};
use crate::data;

const OVF: &str = "disk.ovf";
const MANIFEST: &str = "disk.mf";
const BLOCK: u64 = 512;
/// The standard asks for a USTAR archive, which cannot state a larger member's size.
const LARGEST_MEMBER: u64 = 8 * GIB - 1;
/// The smallest capacity of the virtual disk. An OVA's machine starts with the disk as it is, and a
/// fitted disk has hardly any free space. The added zeros take no room in the file.
const SMALLEST_CAPACITY: u64 = 8 * GIB;

/// The OVF and the manifest must come first, but hold the disk's size and digest. Their lengths are
/// fixed, so the disk is written first, after a gap that they fill in afterwards.
pub(super) fn write(source: &DiskReader, mut file: &File) -> Result<Digest> {
    let image = &source.image;
    let gap = before_disk(image, LARGEST_MEMBER, image.disk.digest)?.len() as u64;
    file.seek(SeekFrom::Start(gap))?;
    let mut disk = Hashing::new(BufWriter::with_capacity(1 << 20, file));
    let size = vmdk::write(source, capacity(image), &mut disk)?;
    disk.flush()?;
    if size > LARGEST_MEMBER {
        fail!("an OVA holds at most 8 GiB, and this disk compresses to {}", Size(size);
            "leave some files out of the image, or choose another format");
    }

    file.write_all_at(&before_disk(image, size, disk.digest())?, 0)?;
    // Two empty blocks end a tar.
    file.set_len(gap + size + 2 * BLOCK)?;
    file.rewind()?;
    Ok(Digest::of_reader(file)?.0)
}

fn capacity(image: &Image) -> u64 {
    image.disk.size.max(SMALLEST_CAPACITY)
}

/// The bytes of the archive that come before a VMDK with this `size` and `digest`.
fn before_disk(image: &Image, size: u64, digest: Digest) -> Result<Vec<u8>> {
    // Blank lines keep the OVF's length fixed, however many digits the size has.
    let padding = LARGEST_MEMBER.ilog10() - size.ilog10();
    let ovf = render_ovf(image, size)? + &"\n".repeat(1 + padding as usize);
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

fn render_ovf(image: &Image, disk_size: u64) -> Result<String> {
    let mut environment = Environment::new();
    // The distro's name comes from the user's recipe, so it is escaped. HTML's escapes are valid XML.
    environment.set_auto_escape_callback(|_| AutoEscape::Html);
    let name = format!("{}-{}-{}", image.distro, image.kubernetes.version, image.architecture);
    let values = context! { name, disk => vmdk::FILE, disk_size, capacity => capacity(image), secure_boot => image.features.secure_boot };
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

pub(super) fn read(file: &File, disk: &DiskWriter) -> Result<()> {
    let mut archive = tar::Archive::new(BufReader::with_capacity(1 << 20, file));
    let member = archive.entries()?.nth(2).context("the archive has no disk")??;
    vmdk::read(member, disk)
}
