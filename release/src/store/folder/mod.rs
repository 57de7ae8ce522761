//! A folder as a store. A copy stays sparse and executable, and is no more readable than its source.

mod browse;

use std::fs::{File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use async_trait::async_trait;
use kbake_common::digest::Digest;
use kbake_common::task::blocking;
use kbake_common::{fail, privacy, sparse};
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use super::content::{Body, Content, Part, read_range};
use super::{Comparison, Expect, LARGEST_SMALL_FILE, SmallFile, Store};
use crate::net::Meter;
use crate::partial::Partial;

pub(super) struct Folder(pub(super) PathBuf);

#[async_trait]
impl Store for Folder {
    async fn survey(&mut self, _: &[String], dry_run: bool) -> Result<()> {
        if !dry_run {
            fs_err::create_dir_all(&self.0)?;
            tempfile::tempfile_in(&self.0).context("the folder cannot be written to")?;
        }
        Ok(())
    }

    async fn compare(&self, key: &str, content: &Content) -> Result<Comparison> {
        let (path, size, digest) = (self.0.join(key), content.size, content.digest);
        blocking(move || {
            let Some(file) = open(&path)? else { return Ok(Comparison::Absent) };
            let same = file.metadata()?.len() == size && sparse::digest(file.file())? == digest;
            Ok(if same { Comparison::Same } else { Comparison::Different })
        })
        .await
    }

    async fn read(&self, key: &str) -> Result<Option<SmallFile>> {
        let path = self.0.join(key);
        blocking(move || read_small_file(&path)).await
    }

    async fn write(
        &self,
        key: &str,
        content: &Content,
        expect: Expect,
        meter: &Meter,
    ) -> Result<bool> {
        let (path, content, meter) = (self.0.join(key), content.clone(), meter.clone());
        blocking(move || write(&path, &content, &expect, &meter)).await
    }

    fn restrict(&self, key: &str, mode: u32) -> Result<()> {
        let Some(file) = open(&self.0.join(key))? else { return Ok(()) };
        restrict(file.file(), mode).with_context(|| format!("cannot make {key} private"))
    }
}

fn open(path: &Path) -> Result<Option<fs_err::File>> {
    match fs_err::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Ok(found) if !found.is_file() => {
            fail!("{} is there, and is not a file", path.display(); "move it out of the way")
        }
        _ => Ok(Some(fs_err::File::open(path)?)),
    }
}

/// Takes away the permissions that a source file with `source_mode` does not give.
fn restrict(copy: &File, source_mode: u32) -> io::Result<()> {
    let mode = copy.metadata()?.permissions().mode();
    let restricted = privacy::restrict_mode(mode, source_mode);
    if restricted == mode {
        Ok(())
    } else {
        copy.set_permissions(Permissions::from_mode(restricted))
    }
}

fn read_small_file(path: &Path) -> Result<Option<SmallFile>> {
    let Some(file) = open(path)? else { return Ok(None) };
    let mut bytes = Vec::new();
    file.take(LARGEST_SMALL_FILE).read_to_end(&mut bytes)?;
    Ok(Some(SmallFile { revision: Digest::of(&bytes).hex(), bytes: bytes.into() }))
}

fn write(path: &Path, content: &Content, expect: &Expect, meter: &Meter) -> Result<bool> {
    path.parent().map(fs_err::create_dir_all).transpose()?;
    // Holding the partial file keeps other runs away from the name until this write ends.
    let partial = Partial::open_restricted(path, content.mode)?;
    let as_expected = match expect {
        Expect::Nothing => open(path)?.is_none(),
        Expect::Revision(seen) => {
            read_small_file(path)?.is_some_and(|small_file| small_file.revision == *seen)
        }
        Expect::Any => true,
    };
    if !as_expected {
        return partial.discard().map(|()| false);
    }

    let copy = partial.file();
    // An earlier run may have left the partial file, with other permissions.
    restrict(copy, content.mode)
        .with_context(|| format!("cannot make {} private", path.display()))?;
    let copied = fill(copy, content, meter).and_then(|()| sparse::digest(copy));
    if !copied.as_ref().is_ok_and(|copy| *copy == content.digest) {
        content.body.ensure_unchanged()?;
        copied.with_context(|| format!("cannot write {}", path.display()))?;
        partial.discard()?;
        fail!("the copy does not match the file"; "check the disk of {}", path.display());
    }
    if content.mode & 0o100 != 0 {
        // Whoever may read the copy of a program may run it.
        let mode = copy.metadata()?.permissions().mode();
        copy.set_permissions(Permissions::from_mode(mode | (mode & 0o444) >> 2))?;
    }
    partial.commit(*expect != Expect::Nothing).map(|()| true)
}

/// Keeps the leading parts of `copy` that are right already, and writes the rest.
fn fill(copy: &File, content: &Content, meter: &Meter) -> io::Result<()> {
    let is_right = |part: &&Part| {
        Part::read(copy, part.start, part.size, io::sink()).is_ok_and(|found| found == **part)
    };
    let (kept, missing) = content.parts.split_at(content.parts.iter().take_while(is_right).count());
    let kept = kept.iter().map(|part| part.size).sum();
    copy.set_len(kept)?;
    meter.advance(kept);
    for part in missing {
        let end = part.start + part.size;
        match &content.body {
            Body::Bytes(bytes) => copy.write_all_at(bytes, 0)?,
            Body::File(source, _) => copy_data(source, copy, part.start, end)?,
        }
        copy.set_len(end)?;
        meter.advance(part.size);
    }
    Ok(())
}

/// Copies a range, and writes nothing where the source has a hole.
fn copy_data(source: &File, copy: &File, mut offset: u64, end: u64) -> io::Result<()> {
    while offset < end {
        let start = match seek(source, SeekFrom::Data(offset)) {
            Err(Errno::NXIO) => break,
            start => start?.min(end),
        };
        offset = if start < end { seek(source, SeekFrom::Hole(start))?.min(end) } else { end };
        read_range(source, start, offset - start, |at, chunk| copy.write_all_at(chunk, at))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use kbake_common::size::MIB;

    use super::*;

    #[test]
    fn a_rerun_copies_only_from_the_first_wrong_part() {
        let folder = tempfile::tempdir().unwrap();
        let (from, to) = (folder.path().join("from"), folder.path().join("to"));
        let bytes = Vec::from_iter((0..20 * MIB).map(|index| (index % 251) as u8));
        fs_err::write(&from, &bytes).unwrap();
        let content = Content::of_file(&from).unwrap();

        let left = [&bytes[..9 * MIB as usize], &[7; 30 << 20]].concat();
        Partial::open(&to).unwrap().file().write_all_at(&left, 0).unwrap();
        // If the first part were read again, this would show in the copy.
        File::options().write(true).open(&from).unwrap().write_all_at(b"never read", 0).unwrap();

        assert!(write(&to, &content, &Expect::Nothing, &Meter::silent()).unwrap());
        assert!(fs_err::read(&to).unwrap() == bytes);
        assert_eq!(fs_err::read_dir(folder.path()).unwrap().count(), 2);
    }

    #[test]
    fn a_write_yields_to_whoever_came_between() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("marker");
        let put = |text: &'static str, expect| {
            write(&path, &Content::of_bytes(text), &expect, &Meter::silent()).unwrap()
        };
        assert!(put("first", Expect::Nothing));
        let seen = Expect::Revision(read_small_file(&path).unwrap().unwrap().revision);
        assert!(put("second", seen.clone()));
        assert!(!put("third", seen) && !put("third", Expect::Nothing));
        assert_eq!(fs_err::read_to_string(&path).unwrap(), "second");
        assert_eq!(fs_err::read_dir(folder.path()).unwrap().count(), 1);
    }
}
