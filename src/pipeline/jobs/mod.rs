//! The jobs of a release. Each does all the work for one output, so it can run on a machine of its
//! own.
//!
//! None needs another, except that all wait for the [`cluster`] job where there is one.

mod addon_images;
mod addons;
mod charts;
mod cluster;
mod files;
mod folder_locks;
mod hyperkube;
mod image;
mod job;
mod pinning;
mod verdict;

pub(super) use self::job::list;
pub(crate) use self::job::{Job, State};
pub(super) use self::pinning::Pinning;
