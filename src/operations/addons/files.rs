//! Writes the files of a run, all of them or none.

use std::collections::HashSet;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kbake_common::atomic::{self, AtomicFile, ClosedFile};
use kbake_common::{caller, fail, privacy};
use kbake_manifests::TextFile;

/// A text to write, and its path.
pub(crate) struct OutputFile<'a> {
    path: PathBuf,
    new: &'a TextFile,
    /// What was read from this same file, if it is one of the inputs.
    old: Option<&'a TextFile>,
}

impl<'a> OutputFile<'a> {
    pub(crate) fn new(path: PathBuf, new: &'a TextFile) -> Self {
        Self { path, new, old: None }
    }

    /// An edit in place, which fails if the file no longer holds `old`.
    pub(crate) fn replacing(path: PathBuf, new: &'a TextFile, old: &'a TextFile) -> Self {
        Self { path, new, old: Some(old) }
    }
}

/// Writes a draft of every file before it renames any, so that a full disk changes none of them.
pub(crate) async fn write_all(files: Vec<OutputFile<'_>>) -> Result<()> {
    let (mut drafts, mut folders) = (Vec::new(), HashSet::new());
    for OutputFile { path, new, old } in &files {
        // Replace the file that a symbolic link points to, and keep the link.
        let path = path.canonicalize().unwrap_or(path.clone());
        let folder = path.parent().unwrap_or(Path::new("."));
        if folders.insert(folder.to_owned()) {
            atomic::remove_abandoned(folder);
        }
        drafts.push(draft(&path, new, old.is_some())?);
        // This lets a signal cancel the task, which removes the drafts.
        tokio::task::yield_now().await;
    }
    for OutputFile { path, old, .. } in &files {
        if let Some(old) = old
            && *fs_err::read(path)? != *old.bytes()
        {
            fail!("{} has changed since it was read, so no file was replaced", path.display();
                "run the command again");
        }
    }
    drafts.into_iter().try_for_each(ClosedFile::commit)
}

/// `in_place` says that the file is its own source, so that its permissions stay as they are.
fn draft(path: &Path, text: &TextFile, in_place: bool) -> Result<ClosedFile> {
    let failed = || format!("cannot write {}", path.display());
    caller::create_folder(path.parent().unwrap_or(Path::new("."))).with_context(failed)?;
    let mut file =
        AtomicFile::create_restricted(path, if in_place { privacy::PUBLIC } else { text.mode() })?;
    file.write_all(&text.bytes()).with_context(failed)?;
    file.close()
}

/// The absolute form of `path`, with links resolved as far as it exists.
pub(super) fn real_path(path: &Path) -> PathBuf {
    let absolute = std::path::absolute(path).unwrap_or(path.to_owned());
    let resolve =
        |start: &Path| Some(start.canonicalize().ok()?.join(absolute.strip_prefix(start).ok()?));
    absolute.ancestors().find_map(resolve).unwrap_or(absolute.clone()).components().collect()
}
