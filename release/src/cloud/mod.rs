//! Where a disk becomes a machine image.
//!
//! The order of publishing, the trial, the rule for pointers, the choice of what to prune and
//! kbake's labels are the same for every cloud. A cloud's folder supplies only its calls.
//!
//! | file | has | a cloud supplies |
//! |---|---|---|
//! | [`publish`] | import or adopt, try, copy, share, sweep | a [`Target`](interface::Target) for each region |
//! | [`trial`] | start a machine, read its verdict, remove it | [`Machines`](trial::Machines) |
//! | [`pointer`](mod@pointer) | when a pointer may move | a [`PointerSlot`](pointer::PointerSlot) |
//! | [`prune_rules`] | which images may go | a [`Candidate`](prune_rules::Candidate) for each image |
//!
//! `ec2` supplies these itself. For `openstack`, `gce` and `azure`, the folder `rest` makes them
//! from one list of calls, and is their public interface.

#[cfg(feature = "azure")]
pub(crate) mod azure;
#[cfg(feature = "aws")]
pub(crate) mod ec2;
#[cfg(feature = "gce")]
pub(crate) mod gce;
mod interface;
mod label;
#[cfg(feature = "openstack")]
pub(crate) mod openstack;
mod pointer;
mod prune_rules;
mod publish;
#[cfg(feature = "rest-cloud")]
pub(crate) mod rest;
mod state;
mod trial;

#[cfg(feature = "azure")]
pub use self::azure::Azure;
#[cfg(feature = "gce")]
pub use self::gce::Gce;
#[cfg(feature = "openstack")]
pub use self::openstack::{OpenStack, Visibility};
pub use self::prune_rules::{Fate, Prune};
#[cfg(feature = "rest-cloud")]
pub use self::rest::{Images, Listed, Pruned, Publication, Publish, Published};
pub use self::state::State;
pub use self::trial::Tested;
