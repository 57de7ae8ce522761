//! Provides an image's raw disk, and restores it from another format if the image's folder lacks
//! it.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kbake_common::error::Advise;
use kbake_common::image::Image;
use kbake_common::progress::Progress;
use kbake_common::{caller, sparse};

use super::list::{ALL, Conversion, Format};
use super::source::DiskWriter;
use crate::host::{self, Environment};

pub(super) const NO_ROOM: &str = "name a folder with room for the disk in KBAKE_CACHE_DIR";

/// An image's raw disk. Its path is valid until this is dropped.
#[derive(Debug)]
pub struct RawDisk {
    path: PathBuf,
    /// The restored disk, as an unnamed file, so that nothing is left behind however kbake ends.
    restored: Option<File>,
}

impl RawDisk {
    /// Finds the raw disk in `folder`. If that has only another format, it is unpacked into the
    /// cache and checked against `image.json`.
    pub fn open(folder: &Path, image: &Image, progress: &dyn Progress) -> Result<Self> {
        Self::open_in(folder, image, progress, || Ok(Environment::read()?.cache_folder))
    }

    pub(super) fn open_in(
        folder: &Path,
        image: &Image,
        progress: &dyn Progress,
        scratch: impl FnOnce() -> Result<PathBuf>,
    ) -> Result<Self> {
        let path = folder.join(&image.disk.file);
        let other = if path.exists() { None } else { other_format(folder, image) };
        // If the folder has no disk at all, return the raw one's path, for the caller to report as
        // missing.
        let Some((other, conversion)) = other else {
            return Ok(Self { path, restored: None });
        };

        let _task = progress.task(&format!("Unpacking {}", other.display()), None);
        let file = unnamed_file(&scratch()?)?;
        let restored = restore(&other, conversion, image, &file);
        match restored.with_context(|| format!("cannot unpack {}", other.display())) {
            Err(error) if host::is_disk_full(&error) => return Err(error.hint(NO_ROOM)),
            restored => restored.hint("fetch it again, along with its image.json").invalid()?,
        }
        Ok(Self { path: host::path_of_open(&file), restored: Some(file) })
    }

    /// A path that other programs of this user can open too.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether the disk has been checked against `image.json` already, as a restored one has.
    pub(super) fn is_checked(&self) -> bool {
        self.restored.is_some()
    }
}

pub(super) fn unnamed_file(folder: &Path) -> Result<File> {
    caller::create_folder(folder).hint(NO_ROOM)?;
    tempfile::tempfile_in(folder).hint(NO_ROOM)
}

/// The file in `folder` to restore the raw disk from. Files that `image.json` lists are preferred,
/// since any other may be the user's own. An `image.json` of kbake 0.1.0 lists none.
fn other_format(folder: &Path, image: &Image) -> Option<(PathBuf, Conversion)> {
    let mut formats = ALL.to_vec();
    let is_listed =
        |format: Format| image.formats.iter().any(|listed| listed.format == format.into_str());
    formats.sort_by_key(|&format| !is_listed(format));
    let mut others =
        formats.iter().filter_map(|it| Some((folder.join(it.file()), it.conversion()?)));
    others.find(|(file, _)| file.exists())
}

fn restore(from: &Path, conversion: Conversion, image: &Image, file: &File) -> Result<()> {
    file.set_len(image.disk.size)?;
    let disk = DiskWriter { file, size: image.disk.size };
    (conversion.read)(fs_err::File::open(from)?.file(), &disk)?;
    ensure!(sparse::is_disk(file, &image.disk)?, "it is not the disk that image.json describes");
    Ok(())
}
