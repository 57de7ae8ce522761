//! `kbake shell`: runs a command in a copy of an image's root, or on a machine that boots from it.

mod boot;
mod copy;

use std::io;
use std::path::Path;

use anyhow::{Context as _, Result};
use kbake_common::error::Advise;
use kbake_common::image::Image;
use kbake_common::task::blocking;
use kbake_common::transfers::Transfers;

use crate::context::Context;
use crate::debian::mirrors::Mirrors;
use crate::formats::{RawDisk, raw};
use crate::host;
use crate::stages::disk::tools;
use crate::stages::{emulator, shims};

/// Runs `command` on this process's standard streams, and returns its exit status. With no command,
/// the user gets an interactive shell. The image in `folder` stays as it is.
///
/// With `boot`, the command runs on a machine that boots from the image under QEMU.
pub async fn run_shell(
    folder: &Path,
    command: &[String],
    boot: bool,
    transfers: &Transfers,
) -> Result<u8> {
    let (image, progress) = (Image::load(folder)?, transfers.shared_progress());
    let disk = RawDisk::open(folder, &image, &*progress)?;
    fs_err::metadata(disk.path()).hint("keep the disk beside its image.json").invalid()?;
    if boot {
        return boot::log_in(&image, disk.path(), command, &*progress).await;
    }
    let context = Context::open(transfers)?.running(image.architecture);
    if context.foreign.is_some() {
        let debian = tools::set(image.architecture)?.recipe.repositories;
        emulator::prepare(&context, &Mirrors::new(&context.environment, &[], &debian)?).await?;
    }
    let capacity = host::available_memory().unwrap_or(image.disk.size);
    let root = context.sandbox().await?.root("image", capacity).await?;

    let task = progress.task("Copying the image's root into memory", None);
    let (reader, writer) = io::pipe()?;
    let (path, offset) = (disk.path().to_owned(), image.disk.root.start);
    let read = blocking(move || copy::write_tar(&raw::open_root(&path, offset)?, writer));
    let (read, unpacked) = tokio::join!(read, root.unpack_stream(reader));
    // Whichever side fails breaks the pipe for the other, whose error then says nothing.
    match (read, unpacked) {
        (Err(error), _) if !copy::is_broken_pipe(&error) => {
            Err(error).with_context(|| format!("cannot read the disk in {}", folder.display()))?
        }
        (_, unpacked) => unpacked?,
    }
    shims::place(&root, &[]).await?;
    drop(task);
    root.interact(command).await
}
