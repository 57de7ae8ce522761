//! The raw disk of an image whose folder may hold it only in another format.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kbake_common::error::Advise;
use kbake_common::image::Image;
use kbake_common::progress::Progress;
use kbake_common::{caller, sparse};

use super::list::{ALL, Conversion};
use super::source::Sink;
use crate::host::{self, Environment};

pub(super) const NO_ROOM: &str = "name a folder with room for the disk in KBAKE_CACHE_DIR";

/// Where to read an image's raw disk, for as long as this lives.
#[derive(Debug)]
pub struct RawDisk {
    path: PathBuf,
    /// A copy with no name, so that nothing is left of it however kbake ends.
    _restored: Option<File>,
}

impl RawDisk {
    /// If `folder` has only another format, this unpacks and checks it, in the cache's file system.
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
        // With no disk at all, the caller finds the raw one missing.
        let Some((other, conversion)) = other else {
            return Ok(Self { path, _restored: None });
        };

        let _task = progress.task(&format!("Unpacking {}", other.display()), None);
        let file = unnamed_file(&scratch()?)?;
        let restored = restore(&other, conversion, image, &file);
        match restored.with_context(|| format!("cannot unpack {}", other.display())) {
            Err(error) if host::is_disk_full(&error) => return Err(error.hint(NO_ROOM)),
            restored => restored.hint("fetch it again, along with its image.json").invalid()?,
        }
        Ok(Self { path: host::path_of_open(&file), _restored: Some(file) })
    }

    /// A path that other programs of this user can open too.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

pub(super) fn unnamed_file(folder: &Path) -> Result<File> {
    caller::create_folder(folder).hint(NO_ROOM)?;
    tempfile::tempfile_in(folder).hint(NO_ROOM)
}

/// Those that `image.json` lists come first, as any other file may be the user's own. An old one lists none.
fn other_format(folder: &Path, image: &Image) -> Option<(PathBuf, Conversion)> {
    let mut formats = ALL.to_vec();
    formats.sort_by_key(|&format| !image.formats.iter().any(|listed| listed.file == format.file()));
    let mut others =
        formats.iter().filter_map(|it| Some((folder.join(it.file()), it.conversion()?)));
    others.find(|(file, _)| file.exists())
}

fn restore(
    from: &Path,
    Conversion { read, .. }: Conversion,
    image: &Image,
    file: &File,
) -> Result<()> {
    file.set_len(image.disk.size)?;
    read(fs_err::File::open(from)?.file(), &Sink { file, size: image.disk.size })?;
    ensure!(sparse::is_disk(file, &image.disk)?, "it is not the disk that image.json describes");
    Ok(())
}
