//! `kbake release`: the whole release from one file.
//!
//! [`plan`] checks the [`config`] and reads or writes the [`lock`]. [`schedule`] then runs the
//! [`jobs`] in parallel, and each stores a [`receipt`] of what it has published. Once every receipt
//! has been checked, [`finish`] writes the [`record`], with the [`changes`] since the [`previous`]
//! build, adds the [`signatures`] and the [`provenance`], and moves the pointers. Each cloud
//! implements [`target`].
//!
//! [`builds`] works on what a release has published.
//!
//! docs/glossary.md defines build, marker, pointer and receipt.

mod build;
pub(crate) mod builds;
mod changes;
pub(crate) mod config;
mod context;
pub(crate) mod finish;
mod jobs;
mod lock;
mod origin;
mod plan;
mod previous;
mod provenance;
mod receipt;
pub(crate) mod record;
pub(crate) mod schedule;
mod setting_names;
pub(crate) mod signatures;
mod stored;
pub(crate) mod target;
mod versions;

pub(crate) use self::changes::Changes;
pub(crate) use self::context::Context;
#[cfg(feature = "any-cloud")]
pub(crate) use self::context::first_of;
pub(crate) use self::jobs::State;
pub(crate) use self::plan::Plan;
