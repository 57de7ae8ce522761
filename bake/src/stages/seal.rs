//! The seal stage: leaves nothing in a tree's files that tells one bake, or one node, from another.
//!
//! Their times are left to whatever writes the tree out, which has to visit each file anyway.

use anyhow::Result;

use crate::sandbox::Root;

pub(crate) async fn run(root: &Root) -> Result<()> {
    root.script("seal.sh", &[]).await
}
