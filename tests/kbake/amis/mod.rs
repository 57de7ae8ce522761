//! `kbake ami`.

mod bakes;
mod checks;
mod faults;
mod instance_types;
mod names;
mod pointer;
mod prune;
mod publish;
mod released;
pub(crate) mod rig;
mod servers;
pub(crate) mod stand_in;
mod trial;
