//! `kbake verify --cluster`, alone and in a release.

mod bakes;
mod inputs;
pub(crate) mod rig;
