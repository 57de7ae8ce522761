//! Finds the files to send and their keys, and refuses a set that cannot be sent as it is.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bytes::Bytes;
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::image::Image;
use kbake_common::progress::Progress;
use kbake_common::{atomic, privacy, reject};
use walkdir::{DirEntry, WalkDir};

use super::arguments::{Argument, Arguments};
use super::{Upload, checksum};
use crate::partial::Partial;
use crate::store::destination::is_key;
use crate::store::{Destination, LARGEST_SMALL_FILE};

/// Where other tools keep logins and keys. An image may need these, but a download never does.
const CREDENTIALS: [&str; 9] = [
    ".aws",
    ".azure",
    ".docker",
    ".git-credentials",
    ".gnupg",
    ".kube",
    ".netrc",
    ".npmrc",
    ".ssh",
];

/// A file to send.
pub(super) struct LocalFile {
    pub(super) key: String,
    pub(super) path: PathBuf,
    pub(super) size: u64,
    /// Who may enter the folders that lead from the user's argument to the file.
    pub(super) folder_mode: u32,
    /// The checksum file that came with it, and the digest in that.
    pub(super) checksum: Option<(Bytes, Digest)>,
}

impl LocalFile {
    pub(super) fn keys(&self) -> impl Iterator<Item = String> {
        [self.key.clone()].into_iter().chain(checksum::key_for(&self.key))
    }
}

/// What to do about a symbolic link that leads out of the upload.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OutsideLinks {
    LeaveOut,
    /// A marker or a release says that the upload is complete, so no file may be missing from it.
    Refuse,
}

/// Why an entry of a folder is not uploaded along with it.
#[derive(Clone, Copy, PartialEq)]
enum Exclusion {
    Secret,
    OutsideLink,
}

/// Lists the files under `upload`'s paths, and tells `progress` which it leaves out.
///
/// Only checksum files are read.
pub(super) fn gather(
    upload: &Upload,
    links: OutsideLinks,
    progress: &dyn Progress,
) -> Result<Vec<LocalFile>> {
    let mut files = BTreeMap::<String, LocalFile>::new();
    let arguments = Arguments::new(&upload.paths);
    for argument in &arguments.all {
        refuse_nesting(&argument.path, &upload.destination)?;
        for source in walk(argument, &arguments, links, progress)? {
            // The user may have given one path twice.
            if let Some(first) = files.get(&source.key).filter(|first| first.path != source.path) {
                reject!("{} and {} would both be stored as {}",
                    first.path.display(), source.path.display(), source.key;
                    "upload them to different destinations, or name the folder that holds both");
            }
            files.insert(source.key.clone(), source);
        }
    }

    let mut sources = Vec::new();
    // Pair each file with its `.sha256` file, which sorts after it and so is still in the map.
    while let Some((_, mut source)) = files.pop_first() {
        if let Some(given) = checksum::key_for(&source.key).and_then(|key| files.remove(&key)) {
            source.checksum = Some(read_checksum(&given, &source.key)?);
        }
        sources.push(source);
    }
    let markers = upload.markers.iter().map(|marker| marker.key().to_owned());
    refuse_clashes(sources.iter().flat_map(LocalFile::keys).chain(markers).collect())?;
    Ok(sources)
}

/// The files under `argument`, except those under another argument inside it.
fn walk(
    argument: &Argument,
    arguments: &Arguments,
    links: OutsideLinks,
    progress: &dyn Progress,
) -> Result<Vec<LocalFile>> {
    let root = &argument.root;
    let mut found = Vec::new();
    let mut holds_argument = false;
    let mut refused_link = None;
    let is_wanted = |entry: &DirEntry| {
        if entry.depth() == 0 {
            return true;
        }
        if arguments.names_inside(root, entry.path()) {
            holds_argument = true;
            return false;
        }
        let reason = match exclusion(entry, &arguments.real_paths) {
            None => return !atomic::is_draft(entry.file_name()),
            Some(Exclusion::OutsideLink) if links == OutsideLinks::Refuse => {
                refused_link.get_or_insert_with(|| entry.path().to_owned());
                return false;
            }
            Some(Exclusion::OutsideLink) => "it is a link to something outside this upload",
            Some(Exclusion::Secret) => "files of this name hold secrets or version control data",
        };
        let path = entry.path().display();
        progress.warn(&format!(
            "left out {path}: {reason}; to upload it, name it as a path of its own"
        ));
        false
    };
    let entries = WalkDir::new(&argument.path).follow_links(true).sort_by_file_name().into_iter();
    for entry in entries.filter_entry(is_wanted) {
        let entry = entry.map_err(|error| unreadable(&error)).invalid()?;
        let path = entry.path();
        if entry.file_type().is_dir() {
            refuse_half_replaced(path)?;
            continue;
        }
        if !entry.file_type().is_file() {
            reject!("{} is not a regular file", path.display(); "write its content to a file first");
        }
        let relative =
            if path == root { Path::new(entry.file_name()) } else { path.strip_prefix(root)? };
        let Some(key) = relative.to_str().filter(|key| is_key(key)) else {
            reject!("the name of {path:?} is not plain UTF-8 text"; "rename the file");
        };
        if !entry.file_name().to_str().is_some_and(Partial::is_named) {
            let size = fs_err::metadata(path)?.len();
            let folder_mode = privacy::readers_below(root, path);
            found.push(LocalFile {
                key: key.to_owned(),
                path: path.to_owned(),
                size,
                folder_mode,
                checksum: None,
            });
        }
    }
    if let Some(link) = refused_link {
        reject!("{} is a link to something outside this upload, which would be incomplete without it", link.display();
            "to upload it, name it as a path of its own; otherwise remove the link");
    }
    if found.is_empty() && !holds_argument {
        reject!("{} holds no files to upload", argument.path.display(); "check that the build wrote to this folder");
    }
    Ok(found)
}

/// Why an entry of a folder must not be uploaded along with it, if there is a reason.
///
/// `named` holds the real paths of all the user's arguments.
fn exclusion(entry: &DirEntry, named: &[PathBuf]) -> Option<Exclusion> {
    let is_secret = |name: &OsStr| {
        privacy::is_local_only(name) || CREDENTIALS.iter().any(|known| name == *known)
    };
    if is_secret(entry.file_name()) {
        return Some(Exclusion::Secret);
    }
    if !entry.path_is_symlink() {
        return None;
    }
    let target = entry.path().canonicalize().unwrap_or_default();
    let mut within_arguments = named.iter().filter_map(|root| target.strip_prefix(root).ok());
    let is_uploaded_anyway = within_arguments.any(|relative| !relative.iter().any(is_secret));
    (!is_uploaded_anyway).then_some(Exclusion::OutsideLink)
}

fn refuse_half_replaced(folder: &Path) -> Result<()> {
    if folder.join(Image::READY_FOLDER).is_dir() {
        reject!("a bake has not finished replacing the image in {}", folder.display();
            "wait for it, or run it again if it was stopped");
    }
    Ok(())
}

fn unreadable(error: &walkdir::Error) -> anyhow::Error {
    match (error.path(), error.io_error()) {
        (Some(path), Some(cause)) => anyhow::anyhow!("cannot read {}: {cause}", path.display()),
        _ => anyhow::anyhow!("{error}"),
    }
}

fn read_checksum(file: &LocalFile, key: &str) -> Result<(Bytes, Digest)> {
    let bytes = (file.size <= LARGEST_SMALL_FILE).then(|| fs_err::read(&file.path)).transpose()?;
    let parsed = bytes.and_then(|bytes| Some((checksum::parse(&bytes, key)?, bytes)));
    let (digest, bytes) = parsed
        .with_context(|| format!("{} holds no SHA-256 digest for {key}", file.path.display()))
        .hint("write it as plain text with sha256sum, or remove it and kbake writes one")
        .invalid()?;
    Ok((bytes.into(), digest))
}

/// Refuses a destination inside `source`, where each run would upload what the last one wrote.
fn refuse_nesting(source: &Path, destination: &Destination) -> Result<()> {
    let Some(folder) = destination.folder() else { return Ok(()) };
    let folder = std::path::absolute(folder)?;
    if folder.is_file() {
        reject!("the destination {} is a file", folder.display();
            "the last argument is where the files go: a folder, or s3://BUCKET/PREFIX");
    }
    let nearest = folder.ancestors().find_map(|path| path.canonicalize().ok());
    if let (Some(folder), Ok(real)) = (nearest, source.canonicalize())
        && folder.starts_with(real)
    {
        reject!("the destination is inside the source {}", source.display();
            "choose a destination outside it");
    }
    Ok(())
}

/// Refuses a key that is written twice, or that another needs as a folder.
fn refuse_clashes(mut keys: Vec<String>) -> Result<()> {
    keys.sort_by(|a, b| a.split('/').cmp(b.split('/')));
    for [first, second] in keys.array_windows() {
        if first == second {
            reject!("{first} would be written twice"; "give each marker a name of its own");
        }
        if second.strip_prefix(first).is_some_and(|rest| rest.starts_with('/')) {
            reject!("{first} would be both a file and the folder of {second}"; "rename one of them");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clash_is_found_whatever_sorts_between() {
        let check = |keys: &[&str]| refuse_clashes(keys.iter().map(|&key| key.into()).collect());
        assert!(check(&["a/b", "a-b", "a.b", "a"]).is_err());
        assert!(check(&["a", "b", "a"]).is_err());
        assert!(check(&["a/b", "a-b", "ab/c", "b"]).is_ok());
    }
}
