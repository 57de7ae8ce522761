//! A user's own `.deb`, as a package to choose from.

use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, bail};
use fs_err::File;
use kbake_common::architecture::Architecture;
use kbake_common::error::Advise;
use kbake_common::reject;

use super::Package;
use crate::cache::Cache;
use crate::unpack::deb::with_member;

/// Takes a user's `.deb` into the cache.
pub(crate) fn import(cache: &Cache, path: &Path, architecture: Architecture) -> Result<Package> {
    check_signature(path)?;
    let blob = cache.import(path)?;
    let file_name = path.file_name().unwrap_or_default().to_string_lossy().into();
    let read = || {
        // Read the whole package now, so that a truncated file is reported before the bake starts.
        with_member(File::open(cache.path(&blob))?, "data.tar", |data| {
            Ok(io::copy(data, &mut io::sink())?)
        })?;
        Package::parse_control(&control(&cache.path(&blob))?, file_name, blob)
    };
    let package = read()
        .with_context(|| format!("{} is not a whole Debian package", path.display()))
        .hint("download or build it again")
        .invalid()?;
    if !package.runs_on(architecture) {
        reject!(
            "{} is built for {}", path.display(), package.pinned.architecture;
            "use the package for {architecture}"
        );
    }
    Ok(package)
}

/// Checks the file's first bytes, so that a wrong file of gigabytes is refused before it is copied.
fn check_signature(path: &Path) -> Result<()> {
    const SIGNATURE: &[u8] = b"!<arch>\n";
    let mut start = Vec::new();
    File::open(path).invalid()?.take(SIGNATURE.len() as u64).read_to_end(&mut start).invalid()?;
    if start != SIGNATURE {
        reject!("{} is not a Debian package", path.display(); "name a .deb file");
    }
    Ok(())
}

/// The text of the control file of the package at `path`.
pub(crate) fn control(path: &Path) -> Result<String> {
    with_member(File::open(path)?, "control.tar", |member| {
        for entry in tar::Archive::new(member).entries()? {
            let mut entry = entry?;
            if entry.path()?.ends_with("control") {
                let mut text = Vec::new();
                entry.read_to_end(&mut text)?;
                return Ok(String::from_utf8_lossy(&text).into());
            }
        }
        bail!("it has no control file")
    })
}
