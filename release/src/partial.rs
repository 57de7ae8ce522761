//! A file that is written under a hidden name, over several runs if necessary, and renamed when
//! complete.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kbake_common::digest::Digest;
use kbake_common::download::open_locked;
use kbake_common::privacy;
use tempfile::TempPath;

const SUFFIX: &str = ".kbake-partial";

/// An unfinished file. It holds only the content so far, with no metadata, and a rerun checks that
/// content.
pub(crate) struct Partial {
    file: File,
    hidden: PathBuf,
    path: PathBuf,
}

impl Partial {
    /// Opens what an earlier run left of `path`, or starts it. Waits while another run has it.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        Self::open_restricted(path, privacy::PUBLIC)
    }

    /// Like [`Self::open`], but a new file is only as readable as a source with `source_mode`.
    pub(crate) fn open_restricted(path: &Path, source_mode: u32) -> Result<Self> {
        // Hash the file's name, since adding to it could pass the limit on a name's length.
        let name = Digest::of(path.file_name().unwrap_or_default().as_encoded_bytes());
        let hidden = path.with_file_name(format!(".{:.32}{SUFFIX}", name.hex()));
        // The mode is set on creation, as a later change would not close the file for a reader who
        // has opened it. If this fails, the file exists, or opening it reports why.
        let mode = privacy::restrict_mode(0o666, source_mode);
        _ = File::options().write(true).create_new(true).mode(mode).open(&hidden);
        let file =
            open_locked(&hidden).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { file: file.into_file(), hidden, path: path.to_owned() })
    }

    /// Whether `name` is that of an unfinished file.
    pub(crate) fn is_named(name: &str) -> bool {
        name.starts_with('.') && name.ends_with(SUFFIX)
    }

    /// Removes the file, so that no later run builds on it.
    pub(crate) fn discard(self) -> Result<()> {
        Ok(fs_err::remove_file(&self.hidden)?)
    }

    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    /// Flushes the file and gives it its name. Without `replace`, a file of that name is an error.
    pub(crate) fn commit(self, replace: bool) -> Result<()> {
        let commit = || {
            self.file.sync_all()?;
            let hidden = TempPath::try_from_path(&self.hidden)?;
            if replace {
                hidden.persist(&self.path)?
            } else {
                hidden.persist_noclobber(&self.path)?
            }
            io::Result::Ok(())
        };
        commit().with_context(|| format!("cannot write {}", self.path.display()))
    }
}
