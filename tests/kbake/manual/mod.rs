//! Installing kbake and living with it: `doctor`, `diff`, the help, and the commands in the docs.

#[cfg(feature = "aws")]
mod bakes;
#[cfg(feature = "aws")]
mod commands;
mod completions;
pub(crate) mod diff;
pub(crate) mod doctor;
mod installs;
#[cfg(all(feature = "aws", feature = "openstack"))]
mod public_registries;
#[cfg(all(feature = "aws", feature = "openstack"))]
mod readme_bakes;
