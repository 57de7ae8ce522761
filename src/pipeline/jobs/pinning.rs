//! A lock in the making, to which each job adds its own pins.

use anyhow::Result;
use kbake_bake::LockMismatch;
use kbake_common::error::find;
use kbake_common::progress::Progress;
use kbake_common::reject;

use crate::options::release::Update;
use crate::pipeline::context::Context;
use crate::pipeline::lock::{Pins, TAKE_EDITS};

pub(in crate::pipeline) struct Pinning<'a> {
    pub(in crate::pipeline) context: &'a Context,
    pub(in crate::pipeline) old: &'a Pins,
    /// With none, `old` is to be followed, and `new` is not kept.
    pub(in crate::pipeline) update: Option<Update>,
    pub(in crate::pipeline) new: Pins,
}

impl Pinning<'_> {
    /// Plans with the `old` lock. If that no longer fits, an update plans without it.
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
            reject!("{mismatch}"; "{TAKE_EDITS}");
        }
        let planned = plan(None).await?;
        self.context.printer.info(&format!("{id} has changed, so its packages were chosen again"));
        Ok(planned)
    }
}
