//! Bakes Kubernetes node images from Debian archives, and proves them by booting.
//!
//! [`Plan::new`] checks a [`Request`] and [`Plan::run`] bakes it. A program that uses either must
//! call [`run_if_sandbox`] first thing in `main`.

mod bake;
mod compression;
mod data;
mod debian;
mod describe;
pub mod diff;
mod disk;
pub mod doctor;
mod fetch;
mod host;
mod hyperkube;
mod install;
mod kubernetes;
mod node;
mod output;
mod plan;
mod preload;
mod recipe;
mod request;
mod resolve;
mod sandbox;
mod settings;
mod tarball;
mod verify;
mod workshop;

use std::sync::Arc;

use kbake_common::image::Architecture;
use kbake_common::progress::Progress;
use kbake_common::reference::Reference;

pub use crate::bake::Baked;
pub use crate::hyperkube::Hyperkube;
use crate::kubernetes::{Flavour, Order, Release, Spec};
pub use crate::plan::{Plan, Summary};
pub use crate::preload::Pull;
pub use crate::recipe::{Distro, distros};
pub use crate::request::{Request, Source};
pub use crate::sandbox::run_if_sandbox;
pub use crate::verify::{Check, Trial, Verdict};
use crate::workshop::Workshop;

/// The images that a release's own kubeadm would pull. `kubernetes` is as in a [`Request`].
pub async fn kubeadm_images(
    kubernetes: &str,
    progress: Arc<dyn Progress>,
) -> anyhow::Result<Vec<Reference>> {
    let (shop, spec) = (Workshop::open(progress)?, &Spec::parse(kubernetes)?);
    let order = Order {
        spec,
        architecture: Architecture::Amd64,
        flavour: Flavour::Node,
        accept: &|_| Ok(()),
    };
    Release::fetch(&shop, order).await?.kubeadm_images(&shop).await
}
