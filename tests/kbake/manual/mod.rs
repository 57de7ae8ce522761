//! Installing kbake and living with it: `doctor`, `diff`, the help, and the commands in the docs.

#[cfg(feature = "aws")]
mod bakes;
#[cfg(feature = "aws")]
mod commands;
mod completions;
mod diff;
mod doctor;
mod installs;
