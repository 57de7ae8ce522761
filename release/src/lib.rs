//! Moves files to object stores, and images between registries and OCI layouts.
//!
//! A run makes one [`Link`], which holds its limits, and hands it to [`Registries`] for images
//! and to [`upload()`] for files.

#[cfg(feature = "aws")]
mod aws;
mod images;
mod net;
mod partial;
mod registry;
mod upload;

pub use crate::images::{Mirror, Mirrored, Route, State};
pub use crate::net::Link;
pub use crate::registry::{Access, Registries};
pub use crate::upload::{Destination, Marker, Sent, Status, Upload, upload};
