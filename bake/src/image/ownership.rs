//! Which files in an output folder kbake wrote, and may therefore replace or remove.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use kbake_common::digest::Digest;
use kbake_common::image::Image;
use kbake_common::text::decode;
use kbake_common::{small_file, sparse};
use serde_json::Value;

use crate::formats::raw;
use crate::lock::Lock;
use crate::stages::describe::{CHECKSUMS, SBOM};

/// Whether the file `name` in `folder` is from an earlier bake.
pub(super) fn is_from_bake(folder: &Path, name: &str) -> bool {
    match name {
        // A user may keep a lock in a folder that has no image yet.
        Lock::FILE if Lock::load(folder).is_ok() => true,
        Image::FILE | Lock::FILE | raw::FILE | SBOM | CHECKSUMS => Image::load(folder).is_ok(),
        converted => is_unchanged(folder, converted).unwrap_or(false),
    }
}

/// The digest of the disk that `file` is about, if it is a result that kbake stored. A user's file,
/// such as a cloud's credentials, may have the same name as one.
pub(super) fn disk_of_result(file: &Path) -> Option<Digest> {
    let json: Value = serde_json::from_str(&decode(&small_file::read(file).ok()?)?).ok()?;
    json["digest"].as_str()?.parse().ok()
}

/// The digest that the `SHA256SUMS` in `folder` has for the file `name`.
pub(super) fn listed_digest(folder: &Path, name: &str) -> Option<Digest> {
    let sums = fs_err::read_to_string(folder.join(CHECKSUMS)).ok()?;
    let mut lines = sums.lines().filter_map(|line| line.split_once("  "));
    Digest::from_hex(lines.find(|&(_, listed)| listed == name)?.0).ok()
}

/// Whether the file `name` still has the content that `SHA256SUMS` lists.
fn is_unchanged(folder: &Path, name: &str) -> Option<bool> {
    let listed = listed_digest(folder, name)?;
    let file = std::fs::File::open(folder.join(name)).ok()?;
    // A bake writes the checksums last, so an older file need not be hashed to know.
    let is_older = is_older(&file.metadata().ok()?, &folder.join(CHECKSUMS).metadata().ok()?);
    Some(is_older || sparse::digest(&file).ok()? == listed)
}

/// The change time is compared too, because `mv` and `cp -p` keep an old modification time.
fn is_older(file: &Metadata, other: &Metadata) -> bool {
    (file.mtime(), file.mtime_nsec()) < (other.mtime(), other.mtime_nsec())
        && (file.ctime(), file.ctime_nsec()) <= (other.ctime(), other.ctime_nsec())
}
