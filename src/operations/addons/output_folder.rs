//! Updates the folder of `kbake addons --output`, and touches only what kbake wrote there.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use kbake_common::digest::Digest;
use kbake_common::progress::Progress;
use kbake_common::{fail, privacy};
use kbake_manifests::{Edited, TextFile, differs_only_in_edits};
use walkdir::WalkDir;

use super::files::{OutputFile, real_path, write_all};
use super::input::Input;
use super::inputs::is_manifest;
use super::record::{self, Origin, Record, WrittenFile};
use super::{Loaded, references};
use crate::printer::Printer;

/// The only built-in addon that a run can leave out.
const STORAGE_CLASS: &str = "storage-class.yaml";

/// The SHA-256 of that file as kbake 0.2 wrote it for AWS (its default), Azure, GCE and OpenStack.
const RELEASED_STORAGE_CLASSES: [&str; 4] = [
    "7be1067203d5aa6beccf48f4d33a8b11f10d18797253f01cb9cef877b9025351",
    "0518c7c02372b66f6cda4b30bc1331f8cb62d633b32f8d15e31cd1d257a31af1",
    "8a78cb0f13b95c78aafeea3726b2ead8be76231548c68592f174791339bf06ee",
    "99841f31797b7ccb6e2758b92326266209c447eae7d18a9d4fdf53d42e6106b5",
];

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
    if paths.is_empty() {
        adopt_released_storage_class(folder, &mut record)?;
    }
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
        let digest = Digest::of(new.bytes());
        let origin = origin(input, paths, &real_folder);
        if !force
            && path.is_file()
            && let Some(recorded) = record.files.get(&name).filter(|file| file.digest != digest)
            && let Some(other) = other_input(&recorded.input, &origin, &real_folder)
        {
            fail!("{} is the output of {other}, and {} would replace it", path.display(), input.name;
                "rename one of the inputs or choose another folder; --force replaces the file");
        }
        if !force && !is_replaceable(&path, record.files.get(&name), digest)? {
            let earlier = TextFile::open(&path).ok().filter(|_| record.unrecorded.contains(&name));
            let is_output = |earlier: &TextFile| {
                differs_only_in_edits(earlier.text(), new.text(), &input.template)
            };
            let Some(earlier) = earlier.filter(is_output) else {
                fail!("{} was not written by kbake, or has been edited since", path.display();
                    "--force replaces it");
            };
            backups.push((path.clone(), earlier.restricted_to(new.mode())));
        }
        written.push((name, WrittenFile { digest, input: origin }));
        files.push(OutputFile::new(path, new));
    }
    for (path, earlier) in &backups {
        let name = path.file_name().unwrap_or_default().display();
        let backup = path.with_file_name(format!(".kbake-old-{name}.bak"));
        printer.warn(&format!(
            "{} looks like the output of an earlier kbake, so it is replaced; its text is kept in {}",
            path.display(),
            backup.display()
        ));
        files.insert(0, OutputFile::new(backup, earlier));
    }

    written
        .iter()
        .for_each(|(name, _)| drop((record.files.remove(name), record.unrecorded.remove(name))));
    let real_paths = Vec::from_iter(paths.iter().map(|path| real_path(path)));
    // Helm would install a template that an earlier version of the chart has left there.
    let charts: BTreeSet<_> =
        loaded.inputs.iter().filter_map(|input| input.new_chart.as_ref()).collect();
    let is_stale = |name: &String, file: &mut WrittenFile| {
        answers_for(&file.input, &real_paths, &real_folder)
            || charts.iter().any(|chart| Path::new(name).starts_with(chart))
    };
    let stale: Vec<_> = record.files.extract_if(.., is_stale).collect();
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

/// Whether writing a text with the digest `new` to `path` loses nothing that kbake did not write.
fn is_replaceable(path: &Path, recorded: Option<&WrittenFile>, new: Digest) -> Result<bool> {
    if !path.is_file() {
        return Ok(true);
    }
    let (digest, _) = Digest::of_file(path)?;
    Ok(recorded.is_some_and(|file| file.digest == digest) || digest == new)
}

/// Records the storage class that a released kbake wrote, so that it can be replaced or removed.
fn adopt_released_storage_class(folder: &Path, record: &mut Record) -> Result<()> {
    let path = folder.join(STORAGE_CLASS);
    if !record.unrecorded.contains(STORAGE_CLASS) || !path.is_file() {
        return Ok(());
    }
    let (digest, _) = Digest::of_file(&path)?;
    if RELEASED_STORAGE_CLASSES.contains(&digest.hex().as_str()) {
        record.unrecorded.remove(STORAGE_CLASS);
        record.files.insert(STORAGE_CLASS.into(), WrittenFile { digest, input: Origin::BuiltIn });
    }
    Ok(())
}

/// The name of the `recorded` input, if it still exists and is not the `current` one.
fn other_input(recorded: &Origin, current: &Origin, real_folder: &Path) -> Option<String> {
    let file_of = |origin: &Origin| match origin {
        Origin::File(relative) => real_folder.join(relative).canonicalize().ok(),
        Origin::BuiltIn | Origin::Stream => None,
    };
    if *recorded == Origin::BuiltIn && *current != Origin::BuiltIn {
        return Some("a built-in addon".into());
    }
    let file = file_of(recorded)?;
    (file_of(current).as_ref() != Some(&file)).then(|| file.display().to_string())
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

/// Whether a run with the arguments `real_paths` would have written the output of `origin`, if that
/// still gave one. Other runs can write into the same folder from other inputs.
fn answers_for(origin: &Origin, real_paths: &[PathBuf], real_folder: &Path) -> bool {
    let Origin::File(relative) = origin else {
        // A run with no argument renders the built-in addons.
        return *origin == Origin::BuiltIn && real_paths.is_empty();
    };
    let input = real_path(&real_folder.join(relative));
    // A shell's `*.yaml` no longer names a deleted file, but names its neighbours.
    let was_deleted_beside = |path: &PathBuf| path.parent() == input.parent() && !input.exists();
    real_paths.iter().any(|path| input.starts_with(path) || was_deleted_beside(path))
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

/// The relative paths of the manifests in `folder`.
fn manifests_in(folder: &Path) -> BTreeSet<String> {
    let entries =
        WalkDir::new(folder).into_iter().flatten().filter(|entry| is_manifest(entry.path()));
    entries
        .filter_map(|entry| Some(entry.path().strip_prefix(folder).ok()?.to_str()?.to_owned()))
        .collect()
}
