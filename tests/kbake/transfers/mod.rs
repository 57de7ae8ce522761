//! `kbake upload` and `kbake mirror`.

mod folder;
pub(crate) mod rig;
mod servers;
