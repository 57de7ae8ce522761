//! The file-system tools. They come from Debian's packages, so that the host's versions cannot
//! affect an image.

use anyhow::Result;
use kbake_common::architecture::Architecture;
use kbake_common::size::GIB;

use crate::debian::Pinned;
use crate::recipe::PackageSet;
use crate::sandbox::{Entry, Root, Sandbox};
use crate::stages::fetch::PackageFetcher;

/// Where the tools see the disk and the image's tree.
pub(super) const DISK: &str = "/disk.raw";
pub(super) const TREE: &str = "/image";

/// The tools' packages, from a distro's main repository alone, which seldom changes.
///
/// They are of the image's `architecture`, so that its lock means the same on every host.
pub(crate) fn set(architecture: Architecture) -> Result<PackageSet> {
    let mut set = PackageSet::load("tools.toml", architecture)?;
    set.recipe.repositories.truncate(1);
    Ok(set)
}

/// A tree with the packages' files. Their scripts are not run, as the tools need nothing of them.
pub(crate) async fn unpack(
    sandbox: &Sandbox,
    fetcher: &PackageFetcher<'_>,
    packages: &[Pinned],
) -> Result<Root> {
    let root = sandbox.root("tools", GIB).await?;
    let links = [("lib", "usr/lib"), ("lib64", "usr/lib64"), ("etc/mtab", "/proc/mounts")];
    root.place(links.map(|(path, target)| Entry::link(path, target)).into()).await?;
    for path in fetcher.deliver(&root, packages, None).await? {
        root.unpack_deb(&path).await?;
    }
    Ok(root)
}
