//! The `.deb` format: an ar archive of `debian-binary`, `control.tar` and `data.tar`.

use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;

use anyhow::{Result, bail};
use fs_err::File;

use crate::unpack::compression::decompress;

/// Hands `read` the member whose name starts with `stem`, decompressed.
pub(crate) fn with_member<T>(
    package: impl Read,
    stem: &str,
    read: impl FnOnce(&mut dyn Read) -> Result<T>,
) -> Result<T> {
    let mut archive = ar::Archive::new(BufReader::new(package));
    while let Some(member) = archive.next_entry() {
        let member = member?;
        if member.header().identifier().starts_with(stem.as_bytes()) {
            return read(&mut decompress(member)?);
        }
    }
    bail!("the package has no {stem}")
}

/// Writes the package again with nothing compressed.
///
/// dpkg installs one package at a time, and decompressing is its largest cost, so kbake does that
/// beforehand on the other cores. This also lets an old dpkg install a package that uses zstd.
pub(crate) fn inflate(path: &Path, output: &mut (impl Write + Seek)) -> Result<()> {
    output.write_all(b"!<arch>\n")?;
    for name in ["debian-binary", "control.tar", "data.tar"] {
        // Write the header here, and again once the size is known: the ar crate needs the size
        // first.
        let header = |size| format!("{name:<16}{0:<12}{0:<6}{0:<6}{1:<8}{size:<10}`\n", 0, 100644);
        let start = output.stream_position()?;
        output.write_all(header(0).as_bytes())?;
        let size = with_member(File::open(path)?, name, |member| {
            Ok(io::copy(&mut BufReader::with_capacity(1 << 18, member), output)?)
        })?;
        if size % 2 == 1 {
            output.write_all(b"\n")?;
        }
        output.seek(SeekFrom::Start(start))?;
        output.write_all(header(size).as_bytes())?;
        output.seek(SeekFrom::End(0))?;
    }
    Ok(())
}
