//! The file-system tools, from Debian's packages, so that the host's cannot leak into an image.

use anyhow::Result;
use kbake_common::size::GIB;
use serde::Deserialize;

use crate::debian::{Index, Pinned, Selection, Wanted};
use crate::install::Supply;
use crate::recipe::Recipe;
use crate::sandbox::{Entry, Root, Sandbox};

/// overlays/tools.toml.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Tools {
    distro: String,
    packages: Vec<Wanted>,
}

/// The recipe whose one repository has the tools.
pub(crate) fn recipe() -> Result<Recipe> {
    let mut recipe = Recipe::load(&crate::data::table::<Tools>("tools.toml").distro)?;
    recipe.repositories.truncate(1);
    Ok(recipe)
}

pub(crate) fn select(index: &Index) -> Result<Vec<Pinned>> {
    let wanted = crate::data::table::<Tools>("tools.toml").packages;
    Ok(Selection::choose(index, &wanted, &[])?.batches.concat())
}

/// A tree with the packages' files. Their scripts are not run, as the tools need nothing of them.
pub(crate) async fn unpack(
    sandbox: &Sandbox,
    supply: &Supply<'_>,
    packages: &[Pinned],
) -> Result<Root> {
    let root = sandbox.root("tools", GIB).await?;
    let links = [("lib", "usr/lib"), ("lib64", "usr/lib64"), ("etc/mtab", "/proc/mounts")];
    root.place(links.map(|(path, target)| Entry::link(path, target)).into()).await?;
    for path in supply.deliver(&root, packages, None).await? {
        root.unpack_deb(&path).await?;
    }
    Ok(root)
}
