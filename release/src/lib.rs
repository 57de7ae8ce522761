//! Moves files to object stores, images between registries and OCI layouts, and disks to EC2.
//!
//! A run makes one [`Link`], which holds its limits, and hands it to [`Registries`] for images,
//! to [`upload()`] for files, and to `ami::Amis` for AMIs.

#[cfg(feature = "aws")]
pub mod ami;
#[cfg(feature = "aws")]
mod aws;
mod images;
mod lookup;
mod net;
mod partial;
mod registry;
mod upload;

pub use crate::images::{Mirror, Mirrored, Route, State};
pub use crate::net::Link;
pub use crate::registry::{Access, Registries};
pub use crate::upload::{Destination, Item, Marker, Sent, Shelf, Status, Upload, upload};
