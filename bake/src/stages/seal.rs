//! The seal stage: leaves nothing in a tree that tells one bake, or one node, from another.

use anyhow::Result;
use jiff::Timestamp;

use crate::sandbox::Root;

/// Runs overlays/data/scripts/seal.sh, and sets every time that is later than `time` back to it.
pub(crate) async fn run(root: &Root, time: Timestamp) -> Result<()> {
    root.script("seal.sh", &[]).await?;
    root.clamp_times(time).await
}
