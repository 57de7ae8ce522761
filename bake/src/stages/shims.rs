//! Makes `uname`, `depmod`, `modprobe` and `systemctl` act on the image, and not on the host.

use anyhow::Result;

use crate::debian::Pinned;
use crate::sandbox::{Entry, Root};

pub(crate) const SCRIPTS: [&str; 2] = ["shim", "link-shims.sh"];

/// Shims those of the programs that `root` has by now. `coming_kernels` are the releases of the
/// kernels that are about to be installed.
pub(crate) async fn place(root: &Root, coming_kernels: &[&str]) -> Result<()> {
    let kernels = String::from_iter(coming_kernels.iter().map(|release| format!("{release}\n")));
    let shim = Entry::script("/run/kbake", "shim");
    root.place(vec![shim, Entry::file("/run/kbake/kernels", kernels)]).await?;
    link_for(root, &[]).await
}

/// Also shims the programs that the packages of `batch` are about to install, because another
/// package in the same run of dpkg may call them. [`place`] must have run.
pub(crate) async fn link_for(root: &Root, batch: &[Pinned]) -> Result<()> {
    let names = Vec::from_iter(batch.iter().map(|package| package.name.as_str()));
    root.script("link-shims.sh", &names).await
}
