//! The state while a release is planned: the existing lock's pins, and the new ones that the jobs
//! add.

use std::collections::BTreeMap;

use anyhow::Result;
use kbake_bake::LockMismatch;
use kbake_common::digest::Digest;
use kbake_common::error::find;
use kbake_common::progress::Progress;
use kbake_common::reject;

use crate::options::release::Update;
use crate::pipeline::context::Context;
use crate::pipeline::lock::{Pins, UPDATE_HINT, require_unchanged};

pub(in crate::pipeline) struct Pinning<'a> {
    pub(in crate::pipeline) context: &'a Context,
    pub(in crate::pipeline) old: &'a Pins,
    /// What may change. If it is `None`, the inputs must match `old`, and `new` is thrown away.
    pub(in crate::pipeline) update: Option<Update>,
    pub(in crate::pipeline) new: Pins,
    /// The permissions that the pinned files have in common. The lock holds their digests, from
    /// which a short secret could be guessed, so it must be no more readable.
    pub(in crate::pipeline) readers: u32,
}

impl Pinning<'_> {
    /// Pins the digests of the files of the job `id`, or compares them with the lock that is followed.
    pub(super) fn pin_files(&mut self, id: &str, found: BTreeMap<String, Digest>) -> Result<()> {
        if self.update.is_none() {
            require_unchanged(self.old.files.get(id).unwrap_or(&BTreeMap::new()), &found)?;
        }
        self.new.files.insert(id.to_owned(), found);
        Ok(())
    }

    /// Calls `plan` with the job's `old` lock. If the inputs no longer match that lock, it fails,
    /// or under `--update` calls `plan` again without one.
    pub(super) async fn refit<L, T>(
        &self,
        id: &str,
        old: Option<&L>,
        plan: impl AsyncFn(Option<&L>) -> Result<T>,
    ) -> Result<T> {
        let planned = plan(old).await;
        let Some(mismatch) = planned.as_ref().err().and_then(find::<LockMismatch>) else {
            return planned;
        };
        if self.update.is_none() {
            reject!("{mismatch}"; "{UPDATE_HINT}");
        }
        let planned = plan(None).await?;
        self.context.printer.info(&format!("{id} has changed, so its packages were chosen again"));
        Ok(planned)
    }
}
