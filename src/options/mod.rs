//! The settings that a command and a table of `kbake.toml` share, as plain types.
//!
//! Each field is a flag for clap. A table is parsed by clap too, so the field is also a key with the
//! same help, default and rules.

pub(crate) mod addons;
#[cfg(feature = "aws")]
pub(crate) mod ami;
pub(crate) mod architecture;
#[cfg(feature = "rest-cloud")]
pub(crate) mod cloud;
pub(crate) mod duration;
pub(crate) mod image;
pub(crate) mod mirror;
#[cfg(feature = "any-cloud")]
pub(crate) mod prune;
pub(crate) mod registry;
pub(crate) mod release;
pub(crate) mod transfers;
#[cfg(feature = "any-cloud")]
pub(crate) mod trial;
pub(crate) mod values;
pub(crate) mod verify;
