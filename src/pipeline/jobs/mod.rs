//! The jobs of a release. Each is a whole chain, so it can have its own machine.
//!
//! None needs another, except that all wait for the [`cluster`] job where there is one.

mod addons;
mod cluster;
mod files;
mod hyperkube;
mod image;
mod job;
mod pinning;
mod verdict;

pub(super) use self::job::list;
pub(crate) use self::job::{Job, State};
pub(super) use self::pinning::Pinning;
