//! Writes the files of a run, all of them or none.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kbake_common::atomic::{AtomicFile, ClosedFile};
use kbake_common::caller;
use kbake_manifests::Source;

/// Writes every file beside its place before any takes that place, so that a full disk changes none.
pub(crate) fn write_all<'a>(files: impl Iterator<Item = (PathBuf, &'a Source)>) -> Result<()> {
    let drafts = files.map(|(path, source)| draft(path, &source.bytes()));
    drafts.collect::<Result<Vec<_>>>()?.into_iter().try_for_each(ClosedFile::commit)
}

fn draft(path: PathBuf, bytes: &[u8]) -> Result<ClosedFile> {
    // Through a link, not over it.
    let path = path.canonicalize().unwrap_or(path);
    let failed = || format!("cannot write {}", path.display());
    caller::create_folder(path.parent().unwrap_or(Path::new("."))).with_context(failed)?;
    let mut file = AtomicFile::create(&path)?;
    file.write_all(bytes).with_context(failed)?;
    file.close()
}
