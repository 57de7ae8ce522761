//! Reads an untrusted tarball to its end, so that a truncated or damaged one is noticed.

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
        // Read on past tar's end marker, so that the decompressor verifies its checksum.
        io::copy(&mut archive.into_inner(), &mut io::sink())?;
        Ok(())
    };
    read().map_err(explain)
}

/// Fails unless the file starts like a tarball. This refuses a wrong file before it is copied to
/// the cache.
pub(crate) fn check_start(path: &Path) -> Result<()> {
    let mut archive = tar::Archive::new(decompress(fs_err::File::open(path).invalid()?)?);
    let first = archive.entries()?.next().context("the tarball is empty");
    first.and_then(|entry| Ok(entry.map(drop)?)).map_err(explain)
}

fn explain(error: anyhow::Error) -> anyhow::Error {
    if is_disk_full(&error) {
        return error;
    }
    // Keep only the start of the tar crate's message: the rest is the raw bytes of the bad header.
    let cause = error.root_cause().to_string();
    let cause = cause.split(": ").next().unwrap_or_default();
    anyhow::anyhow!("it is truncated, damaged or no tarball ({cause})")
        .hint("download or pack it again")
        .invalid()
}

/// The components of `path`. Returns none if it has `..` or is not UTF-8, so that it matches no
/// pattern.
pub(crate) fn names(path: &Path) -> Vec<&str> {
    let name = |component| match component {
        Component::Normal(name) => Some(name.to_str()),
        Component::ParentDir => Some(None),
        _ => None,
    };
    path.components().filter_map(name).collect::<Option<_>>().unwrap_or_default()
}
