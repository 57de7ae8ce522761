//! Moves files to object stores, images between registries and OCI layouts, and disks to clouds.
//!
//! A run makes one `Transfers`, which holds its limits, and hands it to [`Registries`] for images,
//! to [`upload()`] for files, and to `cloud::Images` for machine images.
//!
//! A module imports only from the rows below its own, or from its right.
//!
//! | modules | hold |
//! |---|---|
//! | `cloud` | where a disk becomes a machine image: one flow, and a folder for each cloud |
//! | `signing` | keys, and the Sigstore bundles that sign files and container images |
//! | `upload`, `images` | files to stores, and container images to registries |
//! | `store` | a folder or a bucket, behind one interface |
//! | `registry`, `auth` | the registry protocol, and the credentials of registries and clouds |
//! | `net`, `wait`, `partial`, `prune_state`, `environment`, `random`, `setting_names` | HTTP under a run's limits, and small helpers |

#![cfg_attr(
    all(
        feature = "any-cloud",
        not(all(feature = "aws", feature = "azure", feature = "gce", feature = "openstack"))
    ),
    allow(dead_code, reason = "each cloud uses only a part of what they share")
)]

mod auth;
#[cfg(feature = "any-cloud")]
pub mod cloud;
#[cfg(feature = "rest-cloud")]
mod environment;
mod images;
mod net;
mod partial;
mod prune_state;
#[cfg(feature = "any-cloud")]
mod random;
mod registry;
mod setting_names;
pub mod signing;
mod store;
mod upload;
#[cfg(feature = "any-cloud")]
mod wait;

pub use crate::images::{MirrorOptions, Mirrored, Route, State};
pub use crate::prune_state::PruneState;
pub use crate::registry::{Access, PullThrough, Registries};
pub use crate::store::{Comparison, Destination, Encryption, StoredFile};
pub use crate::upload::{
    CopyOptions, Item, Marker, OpenStore, Sent, Status, Upload, upload, upload_checked,
};
