//! Files that appear under their final name whole, or not at all.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

/// A file being written beside its destination. Dropping it leaves nothing behind.
pub struct AtomicFile {
    draft: NamedTempFile,
    path: PathBuf,
}

impl AtomicFile {
    /// Starts a file that will replace `path`, and take over its mode if it exists.
    pub fn create(path: &Path) -> Result<Self> {
        let start = || {
            let folder = path.parent().unwrap_or(Path::new("."));
            let draft = tempfile::Builder::new()
                .prefix(".kbake-")
                .permissions(Permissions::from_mode(0o666))
                .tempfile_in(folder)?;
            if let Ok(old) = path.metadata() {
                draft.as_file().set_permissions(old.permissions())?;
            }
            io::Result::Ok(draft)
        };
        let draft = start().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { draft, path: path.to_owned() })
    }

    /// The draft, for seeking and the like.
    pub fn as_file(&self) -> &File {
        self.draft.as_file()
    }

    /// Flushes the draft to the disk and gives it its final name.
    pub fn commit(self) -> Result<()> {
        let Self { draft, path } = self;
        let synced = draft.as_file().sync_all();
        synced
            .and_then(|()| draft.persist(&path).map(drop).map_err(io::Error::from))
            .with_context(|| format!("cannot write {}", path.display()))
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
    let mut file = AtomicFile::create(path)?;
    file.write_all(contents.as_ref())
        .with_context(|| format!("cannot write {}", path.display()))?;
    file.commit()
}

#[cfg(test)]
mod tests {
    use super::*;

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
