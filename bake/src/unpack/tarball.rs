//! Reads the files of a tarball that came from outside, to its very end.

use std::io::{self, Read};
use std::path::{Component, Path};

use anyhow::{Context, Result, ensure};
use kbake_common::error::Advise;

use crate::host::is_disk_full;
use crate::unpack::compression::decompress;

/// Calls `visit` with the name and content of each regular file.
pub(crate) fn each_file(
    path: &Path,
    mut visit: impl FnMut(&Path, &mut dyn Read) -> Result<()>,
) -> Result<()> {
    let mut archive = tar::Archive::new(decompress(fs_err::File::open(path)?)?);
    let read = || {
        for entry in archive.entries()? {
            let entry = entry?;
            if entry.header().entry_type().is_file() {
                let (name, size) = (entry.path()?.into_owned(), entry.size());
                let mut file = entry.take(size);
                visit(&name, &mut file)?;
                io::copy(&mut file, &mut io::sink())?;
                ensure!(file.limit() == 0, "it ends in the middle of {}", name.display());
            }
        }
        // The compression's own checksum comes after tar's end marker.
        io::copy(&mut archive.into_inner(), &mut io::sink())?;
        Ok(())
    };
    read().map_err(explain)
}

/// Fails unless the file starts as a tarball does. A wrong file should not be copied to learn that.
pub(crate) fn check_start(path: &Path) -> Result<()> {
    let mut archive = tar::Archive::new(decompress(fs_err::File::open(path).invalid()?)?);
    let first = archive.entries()?.next().context("it has no entry");
    first.and_then(|entry| Ok(entry.map(drop)?)).map_err(explain)
}

fn explain(error: anyhow::Error) -> anyhow::Error {
    if is_disk_full(&error) {
        return error;
    }
    // The tar crate quotes the bytes of a header that it cannot read.
    let cause = error.root_cause().to_string();
    let cause = cause.split(": ").next().unwrap_or_default();
    anyhow::anyhow!("it is truncated, damaged or no tarball ({cause})")
        .hint("download or pack it again")
        .invalid()
}

/// The plain names that make up `path`. One that climbs with `..` has none, so matches nothing.
pub(crate) fn names(path: &Path) -> Vec<&str> {
    let name = |component| match component {
        Component::Normal(name) => Some(name.to_str()),
        Component::ParentDir => Some(None),
        _ => None,
    };
    path.components().filter_map(name).collect::<Option<_>>().unwrap_or_default()
}
