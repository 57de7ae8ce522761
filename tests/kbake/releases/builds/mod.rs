//! `kbake builds`.

#[cfg(feature = "aws")]
mod bakes;
mod checks;
mod promotions;
mod pruning;
mod released;
#[cfg_attr(not(feature = "aws"), allow(dead_code))]
pub(crate) mod rig;
#[cfg(feature = "aws")]
mod servers;
