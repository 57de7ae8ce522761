//! The limits of a run, as this crate's callers hand them over.

use std::num::NonZeroUsize;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use kbake_common::progress::Progress;
use kbake_common::transfers::Transfers;

/// The limits of one run, shared by all of its transfers. Cloning shares them.
///
/// It dereferences to the [`Transfers`] that a bake's downloads can share too.
#[derive(Clone)]
pub struct Link(Transfers);

impl Link {
    /// At most `jobs` requests at once, each of which may stand still for `timeout`.
    pub fn new(jobs: NonZeroUsize, timeout: Duration, progress: Arc<dyn Progress>) -> Self {
        Self(Transfers::new(jobs, timeout, progress))
    }
}

impl Deref for Link {
    type Target = Transfers;

    fn deref(&self) -> &Transfers {
        &self.0
    }
}
