//! `kbake image` and `kbake verify`. All but `bakes` stop before the slow part.

mod archives;
pub(crate) mod bakes;
mod inputs;
mod node_scripts;
mod old_locks;
mod overlays;
mod own_inputs;
mod preloads;
mod recipes;
mod releases;
pub(crate) mod rig;
mod runtimes;
mod vendors;
mod withdrawn;
