//! The settings that a command and a table of `kbake.toml` share, as plain types.
//!
//! A field is a flag for clap and a key for serde, and its comment is the help of both.

pub(crate) mod addons;
#[cfg(feature = "aws")]
pub(crate) mod ami;
pub(crate) mod duration;
pub(crate) mod image;
pub(crate) mod mirror;
pub(crate) mod registry;
pub(crate) mod release;
pub(crate) mod transfers;
pub(crate) mod values;
pub(crate) mod verify;
