//! The settings that a command and a table of `kbake.toml` share, as plain types.
//!
//! Each field is a flag for clap. A table is parsed by clap too, so the field is also a key with the
//! same help, default and rules.

pub(crate) mod addons;
pub(crate) mod architecture;
pub(crate) mod charts;
pub(crate) mod duration;
pub(crate) mod encryption;
pub(crate) mod image;
pub(crate) mod mirror;
pub(crate) mod registry;
pub(crate) mod release;
pub(crate) mod transfers;
pub(crate) mod verify;
