//! The tree in which an image's files are put together.

use anyhow::Result;

use crate::context::Context;
use crate::host;
use crate::lock::DiskSize;
use crate::sandbox::Root;

/// Creates an empty tree in the sandbox, for a disk of `size`.
pub(super) async fn create(context: &Context, size: DiskSize) -> Result<Root> {
    context.sandbox().await?.root("image", capacity(size)).await
}

/// How large the tree may get, so that a runaway script ends before the machine's memory does.
fn capacity(size: DiskSize) -> u64 {
    let memory = host::available_memory().unwrap_or(u64::MAX);
    if let DiskSize::Bytes(disk) = size { disk.min(memory) } else { memory }
}
