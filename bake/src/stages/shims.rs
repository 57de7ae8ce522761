//! Makes `uname`, `depmod`, `modprobe` and `systemctl` act on the image, and not on the host.

use anyhow::Result;

use crate::data;
use crate::sandbox::{Entry, Root};

pub(crate) const SCRIPTS: [&str; 2] = ["shim", "link-shims.sh"];

/// Shims those of the programs that `root` has by now. `coming_kernels` are the releases of the
/// kernels that are about to be installed.
pub(crate) async fn place(root: &Root, coming_kernels: &[&str]) -> Result<()> {
    let kernels = String::from_iter(coming_kernels.iter().map(|release| format!("{release}\n")));
    let shim = Entry::file("/run/kbake/shim", data::text("scripts/shim")).executable();
    root.place(vec![shim, Entry::file("/run/kbake/kernels", kernels)]).await?;
    root.script("link-shims.sh", &[]).await
}
