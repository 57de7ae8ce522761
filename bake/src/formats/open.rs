//! Opens an image's disk in the format that a cloud needs, whichever formats its folder has.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use kbake_common::error::Advise;
use kbake_common::image::Image;
use kbake_common::progress::Progress;
use kbake_common::{reject, sparse};

use super::list::Format;
use super::restore::{NO_ROOM, RawDisk, unnamed_file};
use super::source::DiskReader;
use crate::host::Environment;

impl Format {
    /// Opens the disk of `image` in this format, and checks it against `image.json`.
    ///
    /// If `folder` lacks that format, the disk is converted into an unnamed temporary file in the
    /// cache.
    pub fn open(self, folder: &Path, image: &Image, progress: &dyn Progress) -> Result<File> {
        let (path, listed) = (folder.join(self.file()), &image.formats);
        // Match by file name, so that a compressed qcow2 serves for a plain one and the other way
        // round.
        if let Some(listed) =
            listed.iter().find(|it| it.file == self.file() && self != Self::Raw && path.exists())
        {
            let _task = progress.task(&format!("Checking {}", path.display()), None);
            let file = fs_err::File::open(&path)?.into_file();
            return if sparse::digest(&file)? == listed.digest { Ok(file) } else { changed(&path) };
        }

        let restored = RawDisk::open(folder, image, progress)?;
        let _task = progress.task(&format!("Making {self}"), None);
        let raw = fs_err::File::open(restored.path())
            .hint("keep the disk beside its image.json")
            .invalid()?
            .into_file();
        if !restored.is_checked() && !sparse::is_disk(&raw, &image.disk)? {
            return changed(&folder.join(&image.disk.file));
        }
        let Some(conversion) = self.conversion() else { return Ok(raw) };
        self.check_size(image.disk.size)?;
        let file = unnamed_file(&Environment::read()?.cache_folder)?;
        let written = (conversion.write)(&DiskReader::new(raw, image.clone()), &file);
        written.with_context(|| format!("cannot make {self}")).hint(NO_ROOM)?;
        Ok(file)
    }
}

fn changed(path: &Path) -> Result<File> {
    reject!("{} does not match the digest in image.json", path.display();
        "the disk has changed since it was baked, perhaps by being booted; copy or bake it again")
}
