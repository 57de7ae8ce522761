//! Writes the files of a run, all of them or none.

use std::collections::HashSet;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kbake_common::atomic::{self, AtomicFile, ClosedFile};
use kbake_common::{caller, fail};
use kbake_manifests::Source;

/// A manifest, and where it goes.
pub(crate) struct Placed<'a> {
    pub(crate) path: PathBuf,
    pub(crate) new: &'a Source,
    /// What was read from that very file, if it is one of the inputs.
    pub(crate) old: Option<&'a Source>,
}

/// Writes every file beside its place before any takes that place, so that a full disk changes none.
pub(crate) async fn write_all(files: Vec<Placed<'_>>) -> Result<()> {
    let (mut drafts, mut folders) = (Vec::new(), HashSet::new());
    for Placed { path, new, .. } in &files {
        // Through a link, not over it.
        let path = path.canonicalize().unwrap_or(path.clone());
        let folder = path.parent().unwrap_or(Path::new("."));
        if folders.insert(folder.to_owned()) {
            atomic::remove_abandoned(folder);
        }
        drafts.push(draft(&path, &new.bytes())?);
        // A signal drops the drafts here.
        tokio::task::yield_now().await;
    }
    for Placed { path, old, .. } in &files {
        if let Some(old) = old
            && *fs_err::read(path)? != *old.bytes()
        {
            fail!("{} has changed since it was read, so no file was replaced", path.display();
                "run the command again");
        }
    }
    drafts.into_iter().try_for_each(ClosedFile::commit)
}

fn draft(path: &Path, bytes: &[u8]) -> Result<ClosedFile> {
    let failed = || format!("cannot write {}", path.display());
    caller::create_folder(path.parent().unwrap_or(Path::new("."))).with_context(failed)?;
    let mut file = AtomicFile::create(path)?;
    file.write_all(bytes).with_context(failed)?;
    file.close()
}
