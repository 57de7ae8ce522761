//! Releases with real bakes.

mod local;
#[cfg(feature = "aws")]
mod whole;
