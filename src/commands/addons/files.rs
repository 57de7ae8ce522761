//! Writes the files of a run, all of them or none.

use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kbake_manifests::Source;

/// Writes every file beside its place before any takes that place, so that a full disk changes none.
pub(super) fn write_all<'a>(files: impl Iterator<Item = (PathBuf, &'a Source)>) -> Result<()> {
    let mut drafts = Vec::new();
    for (path, source) in files {
        // Through a link, not over it.
        let path = path.canonicalize().unwrap_or(path);
        let draft = draft(&path, &source.bytes())
            .with_context(|| format!("cannot write {}", path.display()))?;
        drafts.push((draft, path));
    }
    drafts.into_iter().try_for_each(|(draft, path)| {
        draft.persist(&path).with_context(|| format!("cannot write {}", path.display()))
    })
}

/// A closed draft, since a run can have more files than a process may hold open.
fn draft(path: &Path, bytes: &[u8]) -> Result<tempfile::TempPath> {
    let folder = path.parent().unwrap_or(Path::new("."));
    fs_err::create_dir_all(folder)?;
    let anyone = std::fs::Permissions::from_mode(0o666);
    let mut draft =
        tempfile::Builder::new().prefix(".kbake-").permissions(anyone).tempfile_in(folder)?;
    if let Ok(old) = path.metadata() {
        anyhow::ensure!(old.is_file(), "it is there already, and not a file");
        // Under sudo, the file stays its owner's. No one but root can give a file away.
        _ = fchown(draft.as_file(), Some(old.uid()), Some(old.gid()));
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.write_all(bytes)?;
    draft.as_file().sync_all()?;
    Ok(draft.into_temp_path())
}
