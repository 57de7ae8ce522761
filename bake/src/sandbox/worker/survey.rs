//! Walks a tree, to find out which files have changed, to hash them, or to set their times.

use std::collections::{BTreeSet, HashSet};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use kbake_common::digest::Digest;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};
use walkdir::WalkDir;

use crate::sandbox::protocol::{PublicDigests, Stamps};

/// Every path from `root` down, sorted by name with parents first. Other mounts are left out.
pub(super) fn walk(root: &Path) -> Result<Vec<(PathBuf, Metadata)>> {
    let (device, mut paths) = (fs_err::metadata(root)?.dev(), Vec::new());
    for entry in WalkDir::new(root).same_file_system(true).sort_by_file_name() {
        let entry = entry?;
        let metadata = entry.metadata()?;
        if metadata.dev() == device {
            paths.push((entry.into_path(), metadata));
        }
    }
    Ok(paths)
}

/// A byte that is not UTF-8 is written as `\xNN`, so that two such names stay different.
pub(super) fn name_in_image(root: &Path, path: &Path) -> String {
    let name = path.strip_prefix(root).expect("the walk starts there").as_os_str();
    let chunks = name.as_encoded_bytes().utf8_chunks();
    let text = chunks.map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii()));
    format!("/{}", String::from_iter(text))
}

pub(super) fn stamps(root: &Path) -> Result<Stamps> {
    let files = walk(root)?.into_iter().filter(|(_, metadata)| metadata.is_file());
    let stamp = |(path, file): (PathBuf, Metadata)| {
        (name_in_image(root, &path), (file.ino(), file.ctime(), file.ctime_nsec()))
    };
    Ok(files.map(stamp).collect())
}

pub(super) fn public_digests(root: &Path, names: &BTreeSet<String>) -> Result<PublicDigests> {
    let mut digests = PublicDigests::new();
    let mut private_folders = HashSet::<PathBuf>::new();
    for (path, metadata) in walk(root)? {
        let needed_by_others = if metadata.is_dir() { 0o001 } else { 0o004 };
        let is_private = metadata.mode() & needed_by_others == 0
            || path.parent().is_some_and(|parent| private_folders.contains(parent));
        let name = name_in_image(root, &path);
        if metadata.is_dir() && is_private {
            private_folders.insert(path);
        } else if metadata.is_file() && names.contains(&name) {
            digests.insert(name, if is_private { None } else { Some(Digest::of_file(&path)?.0) });
        }
    }
    Ok(digests)
}

pub(super) fn clamp_times(root: &Path, time: i64) -> Result<()> {
    for (path, metadata) in walk(root)? {
        let clamped = times(metadata.mtime().clamp(0, time));
        rustix::fs::utimensat(CWD, path, &clamped, AtFlags::SYMLINK_NOFOLLOW)?;
    }
    Ok(())
}

pub(super) fn times(seconds: i64) -> Timestamps {
    let time = Timespec { tv_sec: seconds, tv_nsec: 0 };
    Timestamps { last_access: time, last_modification: time }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_are_not_utf_8_stay_apart() {
        use std::os::unix::ffi::OsStrExt;

        let name =
            |bytes| name_in_image("/r".as_ref(), std::ffi::OsStr::from_bytes(bytes).as_ref());
        assert_eq!([name(b"/r/\xc3\xa9\xfe"), name(b"/r/\xff")], ["/é\\xfe", "/\\xff"]);
    }

    #[test]
    fn a_file_that_others_cannot_read_or_reach_has_no_digest() {
        let root = tempfile::tempdir().unwrap();
        fs_err::create_dir_all(root.path().join("closed/deep")).unwrap();
        let files = ["/closed/deep/token", "/key", "/motd", "/not-asked-for"];
        files.iter().for_each(|name| fs_err::write(root.path().join(&name[1..]), "text").unwrap());
        for (name, mode) in [("", 0o755), ("closed", 0o750), ("key", 0o640), ("motd", 0o644)] {
            rustix::fs::chmod(root.path().join(name), mode.into()).unwrap();
        }
        let names = [files[0], files[1], files[2], "/removed"].map(String::from).into();
        let digests = public_digests(root.path(), &names).unwrap();
        assert_eq!(Vec::from_iter(digests.keys()), files[..3]);
        assert_eq!(Vec::from_iter(digests.into_values()), [None, None, Some(Digest::of("text"))]);
    }
}
