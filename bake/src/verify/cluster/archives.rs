//! Writes container images to a raw disk as tar archives, one after the other, for the nodes to
//! import.

use std::collections::HashMap;
use std::io::{self, BufWriter, Seek};
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result};
use kbake_common::architecture::Architecture;
use kbake_common::error::Advise;
use kbake_common::oci::{Descriptor, Document, Layout};
use kbake_common::size::MIB;

use super::sources::{AvailableImage, Storage};
use crate::image_archive::runs_on;
use crate::vm::Disk;

/// Writes `sources` to a new disk. Returns the disk, and for each source where it is or why it was
/// left out.
pub(super) fn write(
    sources: &[AvailableImage],
    architecture: Architecture,
) -> Result<(Disk, Vec<Added>)> {
    let mut writer = Writer { disk: Disk::blank(0)?, architecture, written: HashMap::new() };
    let add = |source: &AvailableImage| {
        let added = writer.add(source).with_context(|| format!("cannot use {}", source.name));
        added.hint("check that its archive is whole, and that TMPDIR has room")
    };
    let added = sources.iter().map(add).collect::<Result<_>>()?;

    // Pad the disk, since QEMU needs it to have whole sectors and not to be empty.
    let size = writer.disk.file().stream_position()?;
    writer.disk.file().set_len((size + 1).next_multiple_of(MIB))?;
    Ok((writer.disk, added))
}

/// Writes each archive to the disk once.
struct Writer {
    disk: Disk,
    architecture: Architecture,
    written: HashMap<PathBuf, Range<u64>>,
}

pub(super) enum Added {
    Archive(Range<u64>),
    Preloaded,
    OtherPlatform,
}

impl Writer {
    fn add(&mut self, source: &AvailableImage) -> Result<Added> {
        match &source.place {
            Storage::Preloaded => Ok(Added::Preloaded),
            Storage::Tar(path) => self.append(path.clone(), |mut disk| {
                Ok(io::copy(fs_err::File::open(path)?.file_mut(), &mut disk).map(drop)?)
            }),
            Storage::Layout(layout, entry) => {
                let Some(manifest) = manifest_for(self.architecture, layout, entry)? else {
                    return Ok(Added::OtherPlatform);
                };
                let named = manifest.named(&source.imported_as.parse()?);
                self.append(layout.path().join(&source.imported_as), |disk| {
                    layout.write_tar_of(vec![named], BufWriter::with_capacity(1 << 18, disk))
                })
            }
        }
    }

    fn append(
        &mut self,
        key: PathBuf,
        write: impl FnOnce(&std::fs::File) -> Result<()>,
    ) -> Result<Added> {
        if !self.written.contains_key(&key) {
            let mut file = self.disk.file();
            let start = file.stream_position()?;
            write(file)?;
            self.written.insert(key.clone(), start..file.stream_position()?);
        }
        Ok(Added::Archive(self.written[&key].clone()))
    }
}

/// The manifest of `image` for the node's architecture, if it has one. Importing the other
/// platforms too would be slow under emulation.
fn manifest_for(
    architecture: Architecture,
    layout: &Layout,
    image: &Descriptor,
) -> Result<Option<Descriptor>> {
    let Document::Index(index) = Document::parse(&layout.read(image.digest)?)? else {
        return Ok(Some(Descriptor::new(&image.media_type, image.digest, image.size)));
    };
    let child = index.manifests.iter().find(|child| runs_on(child, architecture));
    child.map_or(Ok(None), |child| manifest_for(architecture, layout, child))
}
