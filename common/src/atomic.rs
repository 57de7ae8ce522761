//! Files that appear under their final name whole, or not at all.

use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use tempfile::{NamedTempFile, TempPath};

use crate::{caller, privacy};

/// The prefix of every draft: a file or folder that kbake has not finished writing.
const DRAFT_PREFIX: &str = ".kbake-";

/// Whether `name` is the name of a draft.
pub fn is_draft(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(DRAFT_PREFIX.as_bytes())
}

/// Removes the drafts in `folder` whose process has ended. It skips any that it cannot remove.
pub fn remove_abandoned(folder: &Path) {
    for entry in Path::new(".").join(folder).read_dir().into_iter().flatten().flatten() {
        if writer_of(&entry.file_name()).is_some_and(has_ended) {
            let _ = fs_err::remove_file(entry.path());
        }
    }
}

/// Creates an empty draft. Its name holds this process's id, which shows that it is still in use. A
/// lock could not show that, because a draft can be closed before it is committed.
pub(crate) fn draft_in(folder: &Path) -> io::Result<NamedTempFile> {
    private_draft_in(folder, privacy::PUBLIC)
}

fn private_draft_in(folder: &Path, source_mode: u32) -> io::Result<NamedTempFile> {
    tempfile::Builder::new()
        .prefix(&format!("{DRAFT_PREFIX}{}-", std::process::id()))
        .permissions(Permissions::from_mode(privacy::restrict_mode(0o666, source_mode)))
        .tempfile_in(folder)
}

fn writer_of(draft: &OsStr) -> Option<Pid> {
    let (id, _) = draft.to_str()?.strip_prefix(DRAFT_PREFIX)?.split_once('-')?;
    Pid::from_raw(id.parse().ok()?)
}

fn has_ended(process: Pid) -> bool {
    test_kill_process(process) == Err(Errno::SRCH)
}

/// A file being written beside its destination. Dropping it leaves nothing behind.
pub struct AtomicFile {
    draft: NamedTempFile,
    path: PathBuf,
}

impl AtomicFile {
    /// Starts a file that will replace `path`, and take over its mode and owner if it exists.
    pub fn create(path: &Path) -> Result<Self> {
        Self::create_restricted(path, privacy::PUBLIC)
    }

    /// Like [`Self::create`], for a copy that only the readers of a file with `source_mode` may read.
    pub fn create_restricted(path: &Path, source_mode: u32) -> Result<Self> {
        let start = || {
            let old_mode = path.metadata().map_or(privacy::PUBLIC, |old| old.mode());
            let folder = path.parent().unwrap_or(Path::new("."));
            let draft = private_draft_in(folder, source_mode & old_mode)?;
            match path.metadata() {
                Ok(old) if !old.is_file() => {
                    return Err(io::Error::other("it is there already, and not a file"));
                }
                Ok(old) => {
                    // Ignore a failure, since only root can change a file's owner.
                    let _ = fchown(draft.as_file(), Some(old.uid()), Some(old.gid()));
                    let mode = privacy::restrict_mode(old.mode(), source_mode);
                    draft.as_file().set_permissions(Permissions::from_mode(mode))?;
                }
                Err(_) => caller::hand_over(draft.path())?,
            }
            io::Result::Ok(draft)
        };
        let draft = start().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { draft, path: path.to_owned() })
    }

    /// The open draft, for operations that `Write` lacks, such as seeking.
    pub fn as_file(&self) -> &File {
        self.draft.as_file()
    }

    /// Flushes the draft to the disk and gives it its final name.
    pub fn commit(self) -> Result<()> {
        self.close()?.commit()
    }

    /// Flushes and closes the draft, for a caller with more drafts than a process may hold open.
    pub fn close(self) -> Result<ClosedFile> {
        let Self { draft, path } = self;
        draft.as_file().sync_all().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(ClosedFile { draft: draft.into_temp_path(), path })
    }
}

/// A finished draft that has not been renamed yet. Dropping it removes it.
pub struct ClosedFile {
    draft: TempPath,
    path: PathBuf,
}

impl ClosedFile {
    /// Renames the draft to its final name.
    pub fn commit(self) -> Result<()> {
        let Self { draft, path } = self;
        draft.persist(&path).with_context(|| format!("cannot write {}", path.display()))
    }
}

impl Write for AtomicFile {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.draft.write(buffer)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.draft.flush()
    }
}

/// Replaces `path` with `contents`.
pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    write_restricted(path, contents, privacy::PUBLIC)
}

/// Like [`write()`], for a file that only the readers of a file with `source_mode` may read.
pub fn write_restricted(path: &Path, contents: impl AsRef<[u8]>, source_mode: u32) -> Result<()> {
    let mut file = AtomicFile::create_restricted(path, source_mode)?;
    file.write_all(contents.as_ref())
        .with_context(|| format!("cannot write {}", path.display()))?;
    file.commit()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_draft_of_a_process_that_has_ended_is_removed() {
        let folder = tempfile::tempdir().unwrap();
        let live = draft_in(folder.path()).unwrap();
        // No process can have the id 99999999.
        let [dead, other] = [".kbake-99999999-a", ".kbake-notes"].map(|it| folder.path().join(it));
        for path in [&dead, &other] {
            fs_err::write(path, "").unwrap();
        }
        remove_abandoned(folder.path());
        assert_eq!([&dead, &other, live.path()].map(Path::exists), [false, true, true]);
    }

    #[test]
    fn only_a_commit_replaces_the_file_and_its_mode_stays() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        fs_err::write(&path, "old").unwrap();
        fs_err::set_permissions(&path, Permissions::from_mode(0o640)).unwrap();

        AtomicFile::create(&path).unwrap().write_all(b"abandoned").unwrap();
        assert_eq!(fs_err::read_to_string(&path).unwrap(), "old");

        write(&path, "new").unwrap();
        assert_eq!(fs_err::read_to_string(&path).unwrap(), "new");
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o640);
        assert_eq!(fs_err::read_dir(folder.path()).unwrap().count(), 1);
    }
}
