//! `kbake upload` and `kbake mirror`.

mod folder;
mod release;
pub(crate) mod rig;
mod servers;
