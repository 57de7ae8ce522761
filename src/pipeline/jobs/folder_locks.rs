//! Keeps two releases that share a working folder from replacing each other's images.
//!
//! A bake locks its output folder only while it writes. A job goes on to verify and publish the
//! files in that folder, so it needs a lock that lasts until it is done.

use std::collections::BTreeSet;

use anyhow::Result;
use kbake_common::caller;
use kbake_common::download::open_locked;
use kbake_common::progress::Progress;
use kbake_common::task::blocking;

use crate::pipeline::context::Context;

/// Waits until no other release uses the images of the jobs `ids`, and locks them until the
/// returned files are dropped. Taking them in sorted order keeps two releases from deadlocking.
pub(super) async fn lock_image_folders(
    ids: BTreeSet<&str>,
    context: &Context,
) -> Result<Vec<fs_err::File>> {
    let folder = context.config.top.output.join("locks");
    let mut locks = Vec::new();
    for id in ids {
        caller::create_folder(&folder)?;
        let path = folder.join(id);
        if std::fs::File::open(&path).is_ok_and(|file| file.try_lock().is_err()) {
            context.printer.info(&format!("{id}: waiting for another release in this folder"));
        }
        let lock = blocking(move || Ok(open_locked(&path)?)).await?;
        caller::hand_over(lock.path())?;
        locks.push(lock);
    }
    Ok(locks)
}
