//! Lets the sandbox run the programs of an image of another architecture, through Debian's qemu-user.
//!
//! The emulator is no part of a lock, which gives the same bytes on a host that needs none.

use std::path::Path;

use anyhow::{Context as _, Result, bail};
use kbake_common::architecture::Architecture;
use kbake_common::fail;

use super::fetch::{PackageFetcher, Sources};
use super::resolve::Archives;
use crate::cache::{Blob, Cache, key};
use crate::context::Context;
use crate::debian::mirrors::Mirrors;
use crate::recipe::PackageSet;
use crate::unpack::deb;

/// Provides the sandbox with an emulator if the image is for another architecture than the host's.
pub(crate) async fn prepare(context: &Context, mirrors: &Mirrors) -> Result<()> {
    let Some(architecture) = context.foreign else { return Ok(()) };
    if !can_have_own(context, architecture).await? {
        return Ok(());
    }
    let key = key("emulator", &(Architecture::HOST, architecture));
    let program = context.remember(key, fetch(context, mirrors, architecture)).await;
    let program = program.with_context(|| format!("cannot get the emulator for {architecture}"))?;
    context.sandbox().await?.add_emulator(architecture, context.cache().path(&program)).await
}

/// Whether the kernel lets the sandbox register its own emulator. If it does not, and the host has
/// no usable emulator either, this fails.
pub(crate) async fn can_have_own(context: &Context, architecture: Architecture) -> Result<bool> {
    if context.sandbox().await?.open_emulators().await? {
        return Ok(true);
    }
    let entry =
        fs_err::read_to_string(format!("/proc/sys/fs/binfmt_misc/qemu-{}", architecture.machine()));
    if !is_usable(&entry.unwrap_or_default()) {
        fail!("an {architecture} image's own programs must run while it is baked, and this kernel lets kbake have no emulator of its own";
            "use Linux 6.7 or later with the module binfmt_misc loaded, or once: sudo apt-get install qemu-user-static");
    }
    Ok(false)
}

/// Whether the host's binfmt_misc entry works inside the image's tree, which takes the flag F.
fn is_usable(entry: &str) -> bool {
    entry.starts_with("enabled")
        && entry.lines().any(|line| line.starts_with("flags:") && line.contains('F'))
}

async fn fetch(context: &Context, mirrors: &Mirrors, architecture: Architecture) -> Result<Blob> {
    let PackageSet { mut recipe, packages } =
        PackageSet::load("emulator.toml", Architecture::HOST)?;
    recipe.repositories.truncate(1);
    let package = Archives::open(context, &recipe, mirrors, &[]).await?.best(&packages[0]).await?;
    let package = package.context("the archive has no qemu-user")?;
    let task = context.progress.task("Fetching the emulator", Some(package.blob.size));
    let sources = Sources { archives: mirrors.urls(&recipe.repositories), snapshot: None };
    PackageFetcher::new(context, &sources).fetch(&package, Some(&*task)).await?;
    context.with_cache(move |cache| extract(cache, &package.blob, architecture)).await
}

fn extract(cache: &Cache, package: &Blob, architecture: Architecture) -> Result<Blob> {
    let wanted = Path::new("./usr/bin").join(format!("qemu-{}", architecture.machine()));
    deb::with_member(fs_err::File::open(cache.path(package))?, "data.tar", |data| {
        for entry in tar::Archive::new(data).entries()? {
            let entry = entry?;
            if entry.path()? == wanted {
                return cache.store(key("emulator", &(package, architecture)), entry);
            }
        }
        bail!("its package has no {}", wanted.display())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_emulator_must_be_on_and_opened_in_advance() {
        let entry =
            |state, flags| format!("{state}\ninterpreter /usr/bin/qemu\nflags: {flags}\nmask FF\n");
        assert!(is_usable(&entry("enabled", "POF")));
        assert!(
            !is_usable(&entry("enabled", "P"))
                && !is_usable(&entry("disabled", "F"))
                && !is_usable("")
        );
    }
}
