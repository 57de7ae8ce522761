//! Updates the folder of `kbake addons --output`, and touches only what kbake wrote there.

use std::collections::{BTreeSet, HashSet};
use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use kbake_common::digest::Digest;
use kbake_common::progress::Progress;
use kbake_common::{fail, privacy};
use kbake_manifests::{Edited, TextFile};
use walkdir::WalkDir;

use super::files::{OutputFile, write_all};
use super::inputs::{Input, is_manifest};
use super::record::{self, Origin, Record, WrittenFile};
use super::{Loaded, references};
use crate::printer::Printer;

/// Writes the `edited` manifests into `folder`, and removes the output of inputs that are gone.
///
/// `paths` are the run's arguments. `force` also replaces files that kbake did not write.
pub(crate) async fn update_folder(
    folder: &Path,
    paths: &[PathBuf],
    loaded: &Loaded,
    edited: &Edited,
    force: bool,
    printer: &Printer,
) -> Result<()> {
    let mut record = Record::read(folder)?.unwrap_or_else(|| Record::new(manifests_in(folder)));
    let real_folder = real_path(folder);
    let mut files = Vec::new();
    let mut written = Vec::new();
    let mut backups = Vec::new();
    for ((input, old), new) in loaded.inputs.iter().zip(&loaded.sources).zip(&edited.manifests) {
        let name = input.output.to_string_lossy().into_owned();
        let path = folder.join(&input.output);
        if input.path.as_deref().map(real_path) == Some(real_path(&path)) {
            // This is an edit in place, and the file stays the user's.
            record.files.remove(&name);
            files.push(OutputFile::replacing(path, new, old));
            continue;
        }
        if !force && !is_replaceable(&path, record.files.get(&name), new)? {
            let earlier = TextFile::open(&path).ok().filter(|_| record.unrecorded.contains(&name));
            let Some(earlier) = earlier.filter(|earlier| resembles(earlier, new)) else {
                fail!("{} was not written by kbake, or has been edited since", path.display();
                    "--force replaces it");
            };
            backups.push((path.clone(), earlier.restricted_to(new.mode())));
        }
        let digest = Digest::of(new.bytes());
        written.push((name, WrittenFile { digest, input: origin(input, paths, &real_folder) }));
        files.push(OutputFile::new(path, new));
    }
    for (path, earlier) in &backups {
        let name = path.file_name().unwrap_or_default().display();
        let backup = path.with_file_name(format!(".kbake-old-{name}.bak"));
        printer.info(&format!(
            "{} looks like the output of an earlier kbake, so it is replaced; its text is kept in {}",
            path.display(),
            backup.display()
        ));
        files.insert(0, OutputFile::new(backup, earlier));
    }

    written
        .iter()
        .for_each(|(name, _)| drop((record.files.remove(name), record.unrecorded.remove(name))));
    let scope = Scope::new(paths);
    let stale: Vec<_> =
        record.files.extract_if(.., |_, file| scope.covers(&file.input, &real_folder)).collect();
    record.files.extend(written);
    let moves = references(&edited.findings).into_iter();
    record.origins.extend(moves.filter_map(|(source, destination)| Some((destination?, source))));

    // The record has each file's digest, from which a short secret could be guessed.
    let mode =
        edited.manifests.iter().fold(privacy::PUBLIC, |mode, manifest| mode & manifest.mode());
    let text = TextFile::new(record::FILE, serde_json::to_string_pretty(&record)? + "\n")
        .restricted_to(mode);
    let record_path = folder.join(record::FILE);
    if !record.files.is_empty() || record_path.exists() {
        files.push(OutputFile::new(record_path, &text));
    }
    write_all(files).await?;
    stale.iter().try_for_each(|(name, file)| remove_stale(folder, name, file, printer))
}

/// Whether writing `new` to `path` loses nothing that kbake did not write.
fn is_replaceable(path: &Path, recorded: Option<&WrittenFile>, new: &TextFile) -> Result<bool> {
    if !path.is_file() {
        return Ok(true);
    }
    let (digest, _) = Digest::of_file(path)?;
    Ok(recorded.is_some_and(|file| file.digest == digest) || digest == Digest::of(new.bytes()))
}

/// Whether `earlier` could be the output that `new` updates, from before kbake kept a record.
///
/// It must define one of the same objects, and at least half of the longer text's lines must be in both.
fn resembles(earlier: &TextFile, new: &TextFile) -> bool {
    let (old_objects, new_objects) = (earlier.objects(), new.objects());
    let shares_an_object =
        old_objects == new_objects || old_objects.iter().any(|object| new_objects.contains(object));
    let [old_lines, new_lines] =
        [earlier, new].map(|file| HashSet::<_>::from_iter(file.text().lines()));
    let shared_lines = old_lines.intersection(&new_lines).count();
    shares_an_object && shared_lines * 2 >= old_lines.len().max(new_lines.len())
}

fn remove_stale(folder: &Path, name: &str, file: &WrittenFile, printer: &Printer) -> Result<()> {
    let path = folder.join(name);
    let is_inside = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
    if !is_inside || !path.is_file() {
        return Ok(());
    }
    if Digest::of_file(&path)?.0 == file.digest {
        fs_err::remove_file(&path)?;
        printer.info(&format!("Removed {}, which its input no longer gives", path.display()));
    } else {
        printer.warn(&format!(
            "kept {}: its input is gone, but the file has been edited",
            path.display()
        ));
    }
    Ok(())
}

/// The inputs that a run answers for. Other runs can write into the same folder from other inputs.
struct Scope {
    /// The run's arguments. With none, it renders the built-in addons.
    paths: Vec<PathBuf>,
}

impl Scope {
    fn new(paths: &[PathBuf]) -> Self {
        Self { paths: paths.iter().map(|path| real_path(path)).collect() }
    }

    /// Whether this run would have written the output of `origin`, if that still gave one.
    fn covers(&self, origin: &Origin, real_folder: &Path) -> bool {
        let Origin::File(relative) = origin else {
            return *origin == Origin::BuiltIn && self.paths.is_empty();
        };
        let input = real_path(&real_folder.join(relative));
        // A shell's `*.yaml` no longer names a deleted file, but names its neighbours.
        let was_deleted_beside =
            |path: &PathBuf| path.parent() == input.parent() && !input.exists();
        self.paths.iter().any(|path| input.starts_with(path) || was_deleted_beside(path))
    }
}

fn origin(input: &Input, paths: &[PathBuf], real_folder: &Path) -> Origin {
    let Some(path) = input.path.as_deref().filter(|path| path.is_file()) else {
        return if paths.is_empty() { Origin::BuiltIn } else { Origin::Stream };
    };
    // Links below an argument stay unresolved, so that the file counts as part of that argument.
    let argument =
        paths.iter().find_map(|root| Some(real_path(root).join(path.strip_prefix(root).ok()?)));
    let path = argument.unwrap_or_else(|| real_path(path));
    let shared =
        path.components().zip(real_folder.components()).take_while(|(a, b)| a == b).count();
    let up = real_folder.components().skip(shared).map(|_| Component::ParentDir);
    Origin::File(
        PathBuf::from_iter(up.chain(path.components().skip(shared))).to_string_lossy().into(),
    )
}

/// The absolute form of `path`, with links resolved as far as it exists.
fn real_path(path: &Path) -> PathBuf {
    let absolute = std::path::absolute(path).unwrap_or(path.to_owned());
    let resolve =
        |start: &Path| Some(start.canonicalize().ok()?.join(absolute.strip_prefix(start).ok()?));
    absolute.ancestors().find_map(resolve).unwrap_or(absolute.clone()).components().collect()
}

/// The relative paths of the manifests in `folder`.
fn manifests_in(folder: &Path) -> BTreeSet<String> {
    let entries =
        WalkDir::new(folder).into_iter().flatten().filter(|entry| is_manifest(entry.path()));
    entries
        .filter_map(|entry| Some(entry.path().strip_prefix(folder).ok()?.to_str()?.to_owned()))
        .collect()
}
